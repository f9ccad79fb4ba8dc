#include "engine/slots.h"

#include <criterion/criterion.h>

Test(slots, a_cache_of_a_context_for_each_slot_reserves_whole_replies)
{
	const struct slots slots = {.count = 4, .kv_tokens = 4 * 8192};

	cr_assert_eq(slots_first_budget(&slots, 100, 8092), 8092);
	cr_assert_eq(slots_first_budget(&slots, 8000, 192), 192);
}

Test(slots, a_smaller_cache_gives_each_reply_a_share_at_first)
{
	struct slots slots = {.count = 4, .kv_tokens = 8192};

	cr_assert_eq(slots_first_budget(&slots, 100, 16), 16);
	cr_assert_eq(slots_first_budget(&slots, 6000, 2192), 1025);
	for (unsigned slot = 1; slot <= 4; slot++)
		cr_assert_eq(slots_lease(&slots, 100 + slots_first_budget(&slots, 100, 8092)),
		             slot);
}

Test(slots, a_request_waits_for_both_a_slot_and_room)
{
	struct slots slots = {.count = 2, .kv_tokens = 1000};

	cr_assert_eq(slots_lease(&slots, 600), 1);
	cr_assert_eq(slots_lease(&slots, 401), 0);
	cr_assert_eq(slots_lease(&slots, 100), 2);
	cr_assert_eq(slots_lease(&slots, 1), 0);
	slots_release(&slots, 1, 600);
	cr_assert_eq(slots_lease(&slots, 900), 1);
}
