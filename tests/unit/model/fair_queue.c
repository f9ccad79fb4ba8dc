#include "model/fair_queue.h"
#include "base/memory.h"

#include <criterion/criterion.h>

#define TENANTS 3
#define BACKLOG 64

/* Tenants that each keep tickets waiting for one server. */
struct contest {
	struct fair_queue queue;
	struct fair_ticket tickets[TENANTS][BACKLOG];
	uint32_t weights[TENANTS];
	double costs[TENANTS], served[TENANTS];
};

static size_t tenant_of(const struct contest *contest, const struct fair_ticket *ticket)
{
	return (size_t)((const double *)ticket->context - contest->costs);
}

static void add(struct contest *contest, size_t tenant, struct fair_ticket *ticket)
{
	const uint8_t id[FAIR_ID_SIZE] = {(uint8_t)tenant};

	ticket->context = &contest->costs[tenant];
	fair_queue_add(&contest->queue, ticket, id, contest->weights[tenant]);
}

static void flood(struct contest *contest, size_t tenant, double cost, uint32_t weight)
{
	contest->costs[tenant] = cost;
	contest->weights[tenant] = weight;
	for (size_t i = 0; i < BACKLOG; i++)
		add(contest, tenant, &contest->tickets[tenant][i]);
}

static struct fair_ticket *start_next(struct contest *contest)
{
	struct fair_ticket *ticket = fair_queue_first(&contest->queue);

	fair_queue_start(&contest->queue, ticket, 10);
	return ticket;
}

static void end_and_repeat(struct contest *contest, struct fair_ticket *ticket)
{
	size_t tenant = tenant_of(contest, ticket);

	fair_queue_remove(&contest->queue, ticket, contest->costs[tenant]);
	contest->served[tenant] += contest->costs[tenant];
	add(contest, tenant, ticket);
}

/* In batches that start and end together, as a batching engine's do. */
static void serve(struct contest *contest, size_t batches, size_t slots)
{
	struct fair_ticket *running[BACKLOG];

	while (batches-- > 0) {
		for (size_t i = 0; i < slots; i++)
			running[i] = start_next(contest);
		for (size_t i = 0; i < slots; i++)
			end_and_repeat(contest, running[i]);
	}
}

static void finish(struct contest *contest)
{
	for (size_t tenant = 0; tenant < TENANTS; tenant++)
		for (size_t i = 0; i < BACKLOG; i++)
			fair_queue_remove(&contest->queue, &contest->tickets[tenant][i], 0);
	cr_assert_null(contest->queue.flows);
	cr_assert_null(fair_queue_first(&contest->queue));
}

Test(fair_queue, shares_follow_the_weights_whatever_a_ticket_costs)
{
	static const size_t slots[] = {1, 4, 32};

	for (size_t i = 0; i < COUNT_OF(slots); i++) {
		struct contest contest = {0};

		flood(&contest, 0, 900, 3);
		flood(&contest, 1, 50, 1);
		flood(&contest, 2, 300, 0);
		serve(&contest, 4000 / slots[i], slots[i]);
		cr_assert_float_eq(contest.served[0] / contest.served[1], 3, 0.15);
		cr_assert_float_eq(contest.served[2] / contest.served[1], 1, 0.05);
		finish(&contest);
	}
}

Test(fair_queue, a_quiet_tenant_goes_ahead_of_backlogs_every_time)
{
	struct contest contest = {.costs[2] = 20};

	flood(&contest, 0, 500, 1);
	flood(&contest, 1, 500, 1);
	serve(&contest, 2, 1);
	for (size_t i = 0; i < 200; i++) {
		serve(&contest, 1, 1);
		add(&contest, 2, contest.tickets[2]);
		cr_assert_eq(start_next(&contest), contest.tickets[2], "in round %zu", i);
		fair_queue_remove(&contest.queue, contest.tickets[2], 20);
	}
	finish(&contest);
}

Test(fair_queue, refunds_leave_no_backlog_ahead_of_a_quiet_tenant)
{
	struct contest contest = {.costs[2] = 20};

	flood(&contest, 0, 20, 1);
	serve(&contest, 5, 4);
	contest.costs[0] = 4000;
	serve(&contest, 1, 1);
	contest.costs[0] = 20;
	serve(&contest, 1, 32);
	add(&contest, 2, contest.tickets[2]);
	cr_assert_eq(fair_queue_first(&contest.queue), contest.tickets[2]);
	finish(&contest);
}

Test(fair_queue, one_ticket_at_a_time_gains_no_more_than_a_share)
{
	struct contest contest = {0};
	struct fair_ticket *single = contest.tickets[1];

	flood(&contest, 0, 100, 1);
	contest.costs[1] = 1000;
	add(&contest, 1, single);
	serve(&contest, 2000, 1);
	cr_assert_float_eq(contest.served[1] / contest.served[0], 1, 0.05);
	finish(&contest);
}

Test(fair_queue, time_alone_is_no_debt_and_time_away_no_credit)
{
	struct contest contest = {0};

	flood(&contest, 0, 500, 1);
	serve(&contest, 1000, 1);
	contest.served[0] = 0;
	flood(&contest, 1, 500, 1);
	serve(&contest, 20, 1);
	cr_assert_float_eq(contest.served[0], 5000, 1000);
	finish(&contest);
}

Test(fair_queue, a_tenant_that_could_not_start_saves_up_a_bounded_credit)
{
	struct contest contest = {0};
	size_t in_a_row = 0;

	flood(&contest, 0, 1000, 1);
	flood(&contest, 1, 1000, 1);
	for (size_t i = 0; i < 5000; i++) {
		struct fair_ticket *ticket = fair_queue_first(&contest.queue);

		if (tenant_of(&contest, ticket) == 0)
			ticket = fair_ticket_next_tenant(ticket);
		fair_queue_start(&contest.queue, ticket, 10);
		end_and_repeat(&contest, ticket);
	}
	for (; tenant_of(&contest, fair_queue_first(&contest.queue)) == 0; in_a_row++)
		serve(&contest, 1, 1);
	cr_assert(in_a_row > 0 && in_a_row < 70, "%zu turns in a row", in_a_row);
	finish(&contest);
}

Test(fair_queue, flex_yields_to_its_own_tenant_and_gets_every_tenth_turn)
{
	struct contest contest = {0};
	size_t flex_turns = 0;

	for (size_t i = 0; i < BACKLOG / 2; i++)
		contest.tickets[0][i].is_flex = true;
	flood(&contest, 0, 100, 1);
	for (size_t turn = 1; turn <= 100; turn++) {
		struct fair_ticket *ticket = start_next(&contest);

		cr_assert_eq(ticket->is_flex, turn % FAIR_FLEX_TURN == 0);
		flex_turns += ticket->is_flex;
		end_and_repeat(&contest, ticket);
	}
	cr_assert_eq(flex_turns, 10);
	finish(&contest);
}

Test(fair_queue, a_walk_visits_every_waiting_ticket_once)
{
	struct contest contest = {0};

	contest.tickets[0][3].is_flex = contest.tickets[1][0].is_flex = true;
	flood(&contest, 0, 100, 1);
	flood(&contest, 1, 100, 1);
	for (size_t turn = 0; turn < 2 * (size_t)FAIR_FLEX_TURN; turn++) {
		size_t count = 0;

		for (const struct fair_ticket *head = fair_queue_first(&contest.queue); head;
		     head = fair_ticket_next_tenant(head))
			for (const struct fair_ticket *each = head; each;
			     each = fair_ticket_next(each))
				count++;
		cr_assert_eq(count, 2 * (size_t)BACKLOG);
		serve(&contest, 1, 1);
	}
	finish(&contest);
}

Test(fair_queue, a_returned_ticket_keeps_its_turn)
{
	struct contest contest = {0};

	flood(&contest, 0, 100, 1);
	serve(&contest, 3, 1);
	struct fair_ticket *ticket = start_next(&contest);
	fair_queue_return(&contest.queue, ticket);
	cr_assert_eq(fair_queue_first(&contest.queue), ticket);
	cr_assert_eq(contest.queue.running, 0);
	finish(&contest);
}

Test(fair_queue, a_cost_that_is_known_late_still_costs_turns)
{
	struct contest contest = {0};

	flood(&contest, 0, 100, 1);
	flood(&contest, 1, 100, 1);
	fair_queue_charge(&contest.queue, (const uint8_t[FAIR_ID_SIZE]){0}, 1000);
	for (int turn = 0; turn < 10; turn++) {
		struct fair_ticket *ticket = start_next(&contest);

		cr_assert_eq(tenant_of(&contest, ticket), 1);
		end_and_repeat(&contest, ticket);
	}
	cr_expect_eq(tenant_of(&contest, fair_queue_first(&contest.queue)), 0);
	finish(&contest);
}
