#include "engine/snapshot_list.h"

#include <criterion/criterion.h>

Test(snapshot_list, keeps_positions_in_order_and_once)
{
	struct snapshot_list list = {0};

	snapshot_list_add(&list, 300, false);
	snapshot_list_add(&list, 128, false);
	snapshot_list_add(&list, 128, true);
	cr_assert_eq(list.count, 2);
	cr_assert(list.items[0].position == 128 && list.items[0].is_fork);
	snapshot_list_cut(&list, 299);
	cr_assert_eq(list.count, 1);
}

Test(snapshot_list, a_long_conversation_keeps_its_fork_and_its_last_turns)
{
	struct snapshot_list list = {0};
	size_t kept = 0;

	snapshot_list_add(&list, 64, true);
	for (size_t turn = 1; turn <= 100; turn++)
		snapshot_list_add(&list, turn * 100, false);
	cr_assert_eq(list.count, SNAPSHOTS_LISTED);
	cr_assert_eq(list.items[0].position, 64);
	for (size_t i = 0; i < list.count; i++)
		kept += snapshot_list_supersedes(&list, i) ? 0 : list.items[i].position;
	cr_assert_eq(kept, 64 + 9700 + 9800 + 9900 + 10000);
}

Test(snapshot_list, a_list_of_only_forks_forgets_the_oldest)
{
	struct snapshot_list list = {0};

	for (size_t i = 1; i <= SNAPSHOTS_LISTED + 1; i++)
		snapshot_list_add(&list, i * 64, true);
	cr_assert_eq(list.items[0].position, 128);
}
