#include "http/json.h"

#include <criterion/criterion.h>
#include <string.h>

static void expect_read_as(const char *body, const char *meaning)
{
	struct error error;
	json_t *read = json_parse_body(body, strlen(body), &error);
	json_t *wanted = json_loads(meaning, 0, NULL);

	cr_assert(read, "%s: %s", body, error.message);
	cr_assert(json_equal(read, wanted), "%s is not read as %s", body, meaning);
	json_decref(read);
	json_decref(wanted);
}

static void expect_refused(const char *body, size_t size, const char *words)
{
	struct error error;

	cr_assert_null(json_parse_body(body, size, &error), "%.*s", (int)size, body);
	cr_assert(strstr(error.message, words), "'%s' lacks '%s'", error.message, words);
}

Test(json_body, half_a_surrogate_pair_becomes_the_replacement_character)
{
	expect_read_as("{\"a\":\"cut \\ud83d\"}", "{\"a\":\"cut �\"}");
	expect_read_as("{\"\\uDE00\":\"\\ude00\\ud83d\\n\"}", "{\"�\":\"��\\n\"}");
	expect_read_as("{\"a\":\"\\ud83d\\uD83D\\uDE00\\ud7ff\"}", "{\"a\":\"�😀\\ud7ff\"}");
}

Test(json_body, text_that_only_looks_like_a_fault_stays)
{
	expect_read_as("{\"a\":\"\\\\ud83d \\\" 99999999999999999999\",\"b\":\"\\ud83d\"}",
	               "{\"a\":\"\\\\ud83d \\\" 99999999999999999999\",\"b\":\"�\"}");
	expect_read_as("{\"a\":[0.99999999999999999999,99999999999999999999e0,\"\\ud83d\"]}",
	               "{\"a\":[1.0,1e20,\"�\"]}");
}

Test(json_body, a_huge_integer_saturates_and_a_huge_seed_wraps)
{
	expect_read_as("{\"a\":[18446744073709551615,-9223372036854775809,7]}",
	               "{\"a\":[9223372036854775807,-9223372036854775808,7]}");
	expect_read_as("{\"seed\" : 9223372036854775813,\"a\":[\"seed\",9223372036854775813]}",
	               "{\"seed\":5,\"a\":[\"seed\",9223372036854775807]}");
	expect_read_as("{\"seed\":18446744073709551615}", "{\"seed\":9223372036854775807}");
}

Test(json_body, other_faults_are_refused_where_they_are)
{
	static const char whole[] = "{\"a\":\"\\ud83d\\ude00\\ud83d\",\"b\":-99999999999999999999}";
	static const char *const faults[][2] = {
		{"{\"a\":\"\\ud83d\",\"b\":99999999999999999999,}", "column 40"},
		{"{\"a\":099999999999999999999}", "not valid JSON"},
		{"{\"a\":\"\\ud8zz\"}", "invalid escape"},
		{"{\"\\ud83d\":1,\"\\ud83e\":2}", "duplicate"},
		{"\"\\ud83d\"", "must be a JSON object"},
	};

	for (size_t i = 0; i < COUNT_OF(faults); i++)
		expect_refused(faults[i][0], strlen(faults[i][0]), faults[i][1]);
	for (size_t size = 0; size < strlen(whole); size++)
		expect_refused(whole, size, "not valid JSON");
}

Test(json_body, a_dump_is_that_of_jansson_for_every_character)
{
	static const size_t styles[] = {0, JSON_COMPACT};
	char ascii[128];

	for (size_t i = 0; i < sizeof(ascii); i++)
		ascii[i] = (char)i;
	json_t *json = json_pack("{s:s%,s:[b,b,n,I,f,[],{}],s:{s:s}}", "a", ascii, sizeof(ascii),
	                         "\"\n", true, false, (json_int_t)INT64_MIN, 2.0, "é", "", "😀");
	for (size_t i = 0; i < COUNT_OF(styles); i++) {
		char *ours = json_dump_body(json, styles[i]), *wanted = json_dumps(json, styles[i]);

		cr_assert_str_eq(ours, wanted);
		free(ours);
		free(wanted);
	}
	json_decref(json);
}

Test(json_body, a_dump_has_the_digits_that_were_read)
{
	static const char text[] = "[0.1,-0.0,37.7749,0.30000000000000004,1e+300,"
				   "-2.2250738585072014e-308,5.0]";
	json_t *json = json_loads(text, 0, NULL);
	char *dump = json_dump_body(json, JSON_COMPACT);

	cr_assert_str_eq(dump, text);
	free(dump);
	json_decref(json);
}
