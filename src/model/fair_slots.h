/*
 * Slots that are refused, not waited for. A tenant gets one while it holds fewer than are free. So
 * it can have half of them, a second tenant half of the rest, and so on. No clock and no I/O.
 */
#pragma once

#include "model/fair_queue.h"

/* Empty when zeroed. It holds no memory while no slot is taken. */
struct fair_slots {
	size_t taken;
	struct slot_holder *holders;
};

bool fair_slots_take(struct fair_slots *slots, size_t total, const uint8_t id[FAIR_ID_SIZE]);
void fair_slots_give_back(struct fair_slots *slots, const uint8_t id[FAIR_ID_SIZE]);

/* The same rule for a queue's running tickets: the one that may start now, or NULL. */
struct fair_ticket *fair_slots_next(const struct fair_queue *queue, size_t total);
