#include "model/fair_slots.h"
#include "base/memory.h"

#include <criterion/criterion.h>

static const uint8_t ids[3][FAIR_ID_SIZE] = {{1}, {2}, {3}};

static size_t take_all(struct fair_slots *slots, size_t tenant)
{
	size_t count = 0;

	while (fair_slots_take(slots, 512, ids[tenant]))
		count++;
	return count;
}

Test(fair_slots, greedy_tenants_leave_some_for_the_next_and_even_out)
{
	struct fair_slots slots = {0};
	size_t held[3];

	for (size_t tenant = 0; tenant < 3; tenant++)
		held[tenant] = take_all(&slots, tenant);
	cr_assert(held[0] == 256 && held[1] == 128 && held[2] == 64);
	for (size_t turn = 0; turn < 900; turn++) {
		fair_slots_give_back(&slots, ids[turn % 3]);
		held[turn % 3] += take_all(&slots, turn % 3) - 1;
	}
	for (size_t tenant = 0; tenant < 3; tenant++) {
		cr_assert(held[tenant] >= 127 && held[tenant] <= 129, "%zu", held[tenant]);
		while (held[tenant]--)
			fair_slots_give_back(&slots, ids[tenant]);
	}
	cr_assert_null(slots.holders);
}

Test(fair_slots, a_newcomer_starts_at_once_beside_a_backlog)
{
	struct fair_queue queue = {0};
	struct fair_ticket backlog[40] = {0}, newcomer = {0};

	for (size_t i = 0; i < COUNT_OF(backlog); i++)
		fair_queue_add(&queue, &backlog[i], ids[0], 1);
	for (struct fair_ticket *next; (next = fair_slots_next(&queue, 16));)
		fair_queue_start(&queue, next, 1);
	cr_assert_eq(queue.running, 8);
	fair_queue_add(&queue, &newcomer, ids[1], 1);
	cr_assert_eq(fair_slots_next(&queue, 16), &newcomer);
	fair_queue_remove(&queue, &newcomer, 0);
	fair_queue_remove(&queue, &backlog[0], 1);
	cr_assert_eq(fair_slots_next(&queue, 16), &backlog[8]);
	for (size_t i = 0; i < COUNT_OF(backlog); i++)
		fair_queue_remove(&queue, &backlog[i], 1);
}
