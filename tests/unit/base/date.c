#include "base/date.h"
#include "../mentions.h"
#include "base/memory.h"

Test(date, is_read_as_people_write_it)
{
	static const char *const cases[][2] = {
		{"2027-01-31", "2027-01-31T00:00:00Z"},
		{"2027/1/3", "2027-01-03T00:00:00Z"},
		{"31 jan 2027", "2027-01-31T00:00:00Z"},
		{"31-JAN-2027 UTC", "2027-01-31T00:00:00Z"},
		{"January 31, 2027, 6:30 pm", "2027-01-31T18:30:00Z"},
		{"Jan 31 2027 12am", "2027-01-31T00:00:00Z"},
		{"2028-02-29 18:00 ", "2028-02-29T18:00:00Z"},
		{"2027-01-31t18:00:05.250z", "2027-01-31T18:00:05Z"},
		{"2027-01-31T01:00:00+02:00", "2027-01-30T23:00:00Z"},
		{"2027-01-31 18:00 -0530", "2027-01-31T23:30:00Z"},
	};
	struct error error;
	int64_t time;

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		cr_assert(parse_date(cases[i][0], &time, &error), "%s", error.message);
		struct phrase written = format_date(time);
		cr_assert_str_eq(written.text, cases[i][1]);
	}
}

Test(date, is_refused_with_the_cause)
{
	static const char *const cases[][2] = {
		{"01/02/2027", "day or the month first"},
		{"1.2.27", "day or the month first"},
		{"2027-02-29", "its month does not have"},
		{"2027-13-01", "not a date"},
		{"2027-01-311", "not a date"},
		{"Jan 31", "not a date"},
		{"", "not a date"},
		{"2027-01-31 25:00", "a time like"},
		{"2027-01-31 18:00 EST", "a zone like"},
	};
	struct error error;
	int64_t time;

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		cr_assert_not(parse_date(cases[i][0], &time, &error), "%s", cases[i][0]);
		assert_mentions(error.message, cases[i][1]);
	}
}
