#include "model/fair_slots.h"
#include "base/memory.h"
#include "base/table.h"

#include <assert.h>

struct slot_holder {
	uint8_t id[FAIR_ID_SIZE];
	size_t held;
	UT_hash_handle hh;
};

static bool may_take(size_t held, size_t taken, size_t total)
{
	return held + taken < total;
}

bool fair_slots_take(struct fair_slots *slots, size_t total, const uint8_t id[FAIR_ID_SIZE])
{
	struct slot_holder *holder;

	HASH_FIND(hh, slots->holders, id, FAIR_ID_SIZE, holder);
	if (!may_take(holder ? holder->held : 0, slots->taken, total))
		return false;
	if (!holder) {
		holder = xcalloc(1, sizeof(*holder));
		memcpy(holder->id, id, FAIR_ID_SIZE);
		HASH_ADD(hh, slots->holders, id, FAIR_ID_SIZE, holder);
	}
	holder->held++;
	slots->taken++;
	return true;
}

void fair_slots_give_back(struct fair_slots *slots, const uint8_t id[FAIR_ID_SIZE])
{
	struct slot_holder *holder;

	HASH_FIND(hh, slots->holders, id, FAIR_ID_SIZE, holder);
	assert(holder);
	slots->taken--;
	if (--holder->held > 0)
		return;
	HASH_DEL(slots->holders, holder);
	free(holder);
}

struct fair_ticket *fair_slots_next(const struct fair_queue *queue, size_t total)
{
	struct fair_ticket *ticket = fair_queue_first(queue);

	while (ticket && !may_take(fair_ticket_siblings_running(ticket), queue->running, total))
		ticket = fair_ticket_next_tenant(ticket);
	return ticket;
}
