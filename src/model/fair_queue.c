#include "model/fair_queue.h"
#include "base/memory.h"
#include "base/table.h"

#include <assert.h>
#include <sys/param.h>
#include <utlist.h>

/* A tenant that has used little comes in this far ahead of those that keep a backlog. */
#define HEAD_START 256
/* A tenant whose tickets cannot start, as on a full node, saves up no more than this. */
#define MAX_CREDIT 65536
#define MIN_COST 1
#define EXCESS_DECAY 0.25

/* One tenant's. It outlives its tickets while it has used more than its share. */
struct fair_flow {
	uint8_t id[FAIR_ID_SIZE];
	double weight;
	double used;      /* divided by the weight */
	double unsettled; /* the part of that which its running tickets were charged */
	double excess;    /* of costs over their estimates, of late */
	bool has_excess;
	struct fair_ticket *plain, *flex;
	unsigned flex_passed; /* turns since a waiting flex ticket had one */
	size_t running;
	struct fair_flow *prev, *next;
	UT_hash_handle hh;
};

static bool is_backlogged(const struct fair_flow *flow)
{
	return flow->plain || flow->flex;
}

/* Behind its equals, so that they take turns. */
static void reorder(struct fair_queue *queue, struct fair_flow *flow)
{
	double floor = queue->clock - MAX_CREDIT;

	if (flow->prev)
		DL_DELETE(queue->backlogged, flow);
	flow->prev = NULL;
	flow->used = MAX(flow->used, floor);
	if (!is_backlogged(flow))
		return;
	struct fair_flow *later = queue->backlogged;
	while (later && later->used <= flow->used)
		later = later->next;
	DL_PREPEND_ELEM(queue->backlogged, later, flow);
}

static struct fair_ticket **line_of(const struct fair_ticket *ticket)
{
	return ticket->is_flex ? &ticket->flow->flex : &ticket->flow->plain;
}

void fair_queue_add(struct fair_queue *queue, struct fair_ticket *ticket,
                    const uint8_t id[FAIR_ID_SIZE], uint32_t weight)
{
	double entry = queue->clock - HEAD_START;
	struct fair_flow *flow;

	assert(!ticket->flow);
	HASH_FIND(hh, queue->flows, id, FAIR_ID_SIZE, flow);
	if (!flow) {
		flow = xcalloc(1, sizeof(*flow));
		memcpy(flow->id, id, FAIR_ID_SIZE);
		flow->used = entry;
		HASH_ADD(hh, queue->flows, id, FAIR_ID_SIZE, flow);
	}
	bool wakes = !is_backlogged(flow);
	flow->weight = MAX(weight, 1);
	ticket->flow = flow;
	DL_APPEND(*line_of(ticket), ticket);
	queue->waiting++;
	if (!wakes)
		return;
	flow->used = MAX(flow->used, entry);
	reorder(queue, flow);
}

static bool is_flex_turn(const struct fair_flow *flow)
{
	return flow->flex && (!flow->plain || flow->flex_passed >= FAIR_FLEX_TURN - 1);
}

static struct fair_ticket *first_of(const struct fair_flow *flow)
{
	return !flow ? NULL : is_flex_turn(flow) ? flow->flex : flow->plain;
}

struct fair_ticket *fair_queue_first(const struct fair_queue *queue)
{
	return first_of(queue->backlogged);
}

struct fair_ticket *fair_ticket_next(const struct fair_ticket *ticket)
{
	const struct fair_flow *flow = ticket->flow;

	if (ticket->next || ticket->is_flex != is_flex_turn(flow))
		return ticket->next;
	return ticket->is_flex ? flow->plain : flow->flex;
}

struct fair_ticket *fair_ticket_next_tenant(const struct fair_ticket *ticket)
{
	return first_of(ticket->flow->next);
}

size_t fair_ticket_siblings_running(const struct fair_ticket *ticket)
{
	return ticket->flow->running;
}

static void leave_line(struct fair_queue *queue, struct fair_ticket *ticket)
{
	DL_DELETE(*line_of(ticket), ticket);
	queue->waiting--;
}

void fair_queue_start(struct fair_queue *queue, struct fair_ticket *ticket, double estimate)
{
	struct fair_flow *flow = ticket->flow;

	assert(fair_ticket_is_waiting(ticket));
	leave_line(queue, ticket);
	flow->flex_passed = flow->flex && !ticket->is_flex ? flow->flex_passed + 1 : 0;
	ticket->is_running = true;
	ticket->estimate = estimate;
	ticket->charged = MAX(estimate + flow->excess, MIN_COST) / flow->weight;
	queue->running++;
	flow->running++;
	/* An estimate may be refunded, and the clock cannot go back. */
	queue->clock = MAX(queue->clock, flow->used - flow->unsettled);
	flow->unsettled += ticket->charged;
	flow->used = MAX(flow->used, queue->clock - MAX_CREDIT) + ticket->charged;
	reorder(queue, flow);
}

static void refund(struct fair_queue *queue, struct fair_ticket *ticket)
{
	ticket->flow->used -= ticket->charged;
	ticket->flow->unsettled -= ticket->charged;
	ticket->flow->running--;
	queue->running--;
	ticket->is_running = false;
}

void fair_queue_return(struct fair_queue *queue, struct fair_ticket *ticket)
{
	assert(ticket->is_running);
	refund(queue, ticket);
	DL_PREPEND(*line_of(ticket), ticket);
	queue->waiting++;
	reorder(queue, ticket->flow);
}

static void settle(struct fair_queue *queue, struct fair_ticket *ticket, double cost)
{
	struct fair_flow *flow = ticket->flow;

	refund(queue, ticket);
	flow->used += MAX(cost, MIN_COST) / flow->weight;
	flow->excess +=
		(cost - ticket->estimate - flow->excess) * (flow->has_excess ? EXCESS_DECAY : 1);
	flow->has_excess = true;
}

/* Once nobody wants anything, nobody owes anything. */
static void forget_all(struct fair_queue *queue)
{
	struct fair_flow *flow, *next;

	TABLE_DRAIN (queue->flows, flow, next)
		free(flow);
	queue->clock = 0;
}

void fair_queue_remove(struct fair_queue *queue, struct fair_ticket *ticket, double cost)
{
	struct fair_flow *flow = ticket->flow;
	bool was_running = ticket->is_running;

	if (!flow)
		return;
	if (was_running)
		settle(queue, ticket, cost);
	else
		leave_line(queue, ticket);
	ticket->flow = NULL;
	if (was_running || !is_backlogged(flow))
		reorder(queue, flow);
	if (queue->waiting + queue->running == 0) {
		forget_all(queue);
	} else if (!is_backlogged(flow) && !flow->running &&
	           flow->used <= queue->clock - HEAD_START && queue->flows) {
		HASH_DEL(queue->flows, flow);
		free(flow);
	}
}

void fair_queue_charge(struct fair_queue *queue, const uint8_t id[FAIR_ID_SIZE], double cost)
{
	struct fair_flow *flow;

	HASH_FIND(hh, queue->flows, id, FAIR_ID_SIZE, flow);
	if (!flow)
		return;
	flow->used += cost / flow->weight;
	reorder(queue, flow);
}
