#include "worker/directory/frontend_set.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

static struct frontend_set set;
static kvy_time now = HOUR;

/* Each letter is a frontend that sends a beacon every second. */
static void hear_for(const char *names, int seconds)
{
	while (seconds-- > 0) {
		now += SECOND;
		for (const char *name = names; *name; name++)
			frontend_set_hear(&set, (char[]){*name, '\0'}, now);
	}
}

static int picks_of(const char *name)
{
	int count = 0;

	for (int i = 0; i < 60; i++)
		count += strcmp(frontend_set_pick(&set, now), name) == 0;
	return count;
}

Test(frontend_set, takes_even_turns)
{
	hear_for("abc", 3);
	cr_assert(picks_of("a") == 20 && picks_of("b") == 20 && picks_of("c") == 20);
}

Test(frontend_set, asks_nobody_who_is_silent)
{
	cr_assert_null(frontend_set_pick(&set, now));
	hear_for("ab", 3);
	hear_for("b", 3);
	cr_assert_eq(picks_of("a"), 0);
	cr_assert_null(frontend_set_pick(&set, now + FRONTEND_SILENCE));
}

Test(frontend_set, lets_a_new_or_returning_frontend_warm_up_unless_it_is_alone)
{
	hear_for("a", 1);
	cr_assert_eq(picks_of("a"), 60);
	for (int visit = 0; visit < 2; visit++) {
		hear_for("a", 3);
		hear_for("ab", 2);
		cr_assert_eq(picks_of("b"), 0);
		hear_for("ab", 1);
		cr_assert_eq(picks_of("b"), 30);
	}
}

Test(frontend_set, passes_over_a_suspect_until_it_is_heard_or_all_are_suspects)
{
	hear_for("ab", 3);
	frontend_set_suspect(&set, "a");
	cr_assert_eq(picks_of("a"), 0);
	frontend_set_suspect(&set, "b");
	cr_assert_eq(picks_of("a"), 30);
	hear_for("a", 1);
	cr_assert_eq(picks_of("a"), 60);
}

Test(frontend_set, reuses_the_places_of_frontends_that_have_gone)
{
	char name[16];

	for (int i = 0; i < 2 * FRONTEND_SET_MAX; i++) {
		snprintf(name, sizeof(name), "f%d", i);
		frontend_set_hear(&set, name, now);
	}
	cr_assert_eq(picks_of(name), 0);
	hear_for("a", 3);
	cr_assert_eq(picks_of("a"), 60);
}

Test(frontend_set, forgets_one_that_leaves_at_once)
{
	hear_for("ab", 3);
	frontend_set_forget(&set, "a");
	cr_assert(!frontend_set_hears(&set, "a", now) && frontend_set_hears(&set, "b", now));
	cr_assert_eq(picks_of("a"), 0);
}
