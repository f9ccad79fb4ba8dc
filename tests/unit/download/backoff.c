#include "download/request.h"

#include <criterion/criterion.h>

Test(backoff, errors_double_the_delay_until_there_are_too_many)
{
	const struct remote_reply reply = {.status = 502};
	struct remote_backoff backoff = {0};
	kvy_duration delay;

	for (unsigned i = 0; i < 3; i++) {
		cr_assert(backoff_next(&backoff, &reply, 3, &delay));
		cr_assert_eq(delay, 250 * MILLISECOND << i);
	}
	cr_assert_not(backoff_next(&backoff, &reply, 3, &delay));
}

Test(backoff, throttling_is_waited_out_for_a_quarter_of_an_hour)
{
	const struct remote_reply reply = {.status = 429, .retry_after = 5 * MINUTE};
	struct remote_backoff backoff = {0};
	kvy_duration delay;

	for (unsigned i = 0; i < 3; i++) {
		cr_assert(backoff_next(&backoff, &reply, 0, &delay));
		cr_assert_eq(delay, 5 * MINUTE);
	}
	cr_assert_not(backoff_next(&backoff, &reply, 0, &delay));
}
