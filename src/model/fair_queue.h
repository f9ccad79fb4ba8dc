/*
 * Gives tenants turns at something they share, in proportion to their weights. It is start-time
 * fair queueing: the tenant that has used the least, divided by its weight, goes next. A ticket is
 * charged an estimate when it starts, and its true cost when it ends. No clock and no I/O.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FAIR_ID_SIZE 16
#define FAIR_MAX_WEIGHT 10000
/* Of a tenant's turns, while it has both kinds of ticket waiting, one in so many goes to flex. */
#define FAIR_FLEX_TURN 10

/* Zero it, then set the first two fields. */
struct fair_ticket {
	void *context;
	bool is_flex; /* it yields to its tenant's other tickets */

	struct fair_flow *flow; /* NULL while it neither waits nor runs */
	bool is_running;
	double estimate, charged;
	struct fair_ticket *prev, *next;
};

/* Empty when zeroed. */
struct fair_queue {
	size_t waiting, running;

	struct fair_flow *flows;      /* by id */
	struct fair_flow *backlogged; /* those with tickets waiting, least used first */
	double clock; /* the most that a tenant had settled when it started a ticket */
};

/* A weight of 0 stands for 1. */
void fair_queue_add(struct fair_queue *queue, struct fair_ticket *ticket,
                    const uint8_t id[FAIR_ID_SIZE], uint32_t weight);
/* The waiting ticket whose turn it is, or NULL. */
struct fair_ticket *fair_queue_first(const struct fair_queue *queue);
/* For a ticket that cannot start: the next of the same tenant, and the first of the next tenant. */
struct fair_ticket *fair_ticket_next(const struct fair_ticket *ticket);
struct fair_ticket *fair_ticket_next_tenant(const struct fair_ticket *ticket);
/* How many tickets of the same tenant are running. */
size_t fair_ticket_siblings_running(const struct fair_ticket *ticket);

/* The estimate may leave out what cannot be foreseen: the tenant's usual excess is added. */
void fair_queue_start(struct fair_queue *queue, struct fair_ticket *ticket, double estimate);
/* Takes a running ticket back, at no charge, to the head of its tenant's line. */
void fair_queue_return(struct fair_queue *queue, struct fair_ticket *ticket);
/* In any state. cost counts only for a ticket that is running. */
void fair_queue_remove(struct fair_queue *queue, struct fair_ticket *ticket, double cost);

/* For a cost that is known only after its ticket has gone. It may be negative. */
void fair_queue_charge(struct fair_queue *queue, const uint8_t id[FAIR_ID_SIZE], double cost);

static inline bool fair_ticket_is_waiting(const struct fair_ticket *ticket)
{
	return ticket->flow && !ticket->is_running;
}

/* Tells tenants apart where a rare mistake would cost only a turn. Ids are random. */
static inline uint64_t tenant_tag(const uint8_t id[FAIR_ID_SIZE])
{
	uint64_t tag = 0;

	for (size_t i = 0; i < sizeof(tag); i++)
		tag = tag << 8 | id[i];
	return tag;
}
