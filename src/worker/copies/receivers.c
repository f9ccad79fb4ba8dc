#include "worker/copies/receivers.h"
#include "base/memory.h"
#include "base/message.h"
#include "model/chains.h"

#include <string.h>
#include <sys/param.h>

/* The count when there is none of that name. */
static size_t find(const struct receivers *receivers, const char *name)
{
	size_t at = 0;

	while (at < receivers->count && strcmp(receivers->items[at]->node, name) != 0)
		at++;
	return at;
}

void receivers_note(struct receivers *receivers, const Kvy__Receiver *receiver)
{
	if (!receiver)
		return;
	size_t at = find(receivers, receiver->node);

	if (at == MAX_RECEIVERS)
		return;
	if (at < receivers->count)
		message_free(receivers->items[at]);
	else
		receivers->items = xreallocarray(receivers->items, ++receivers->count,
		                                 sizeof(*receivers->items));
	receivers->items[at] = message_clone(receiver);
}

void receivers_charge(struct receivers *receivers, const char *node, const Kvy__Tenant *tenant,
                      uint64_t cost)
{
	if (!tenant || !tenant->max_bytes)
		return;
	Kvy__Receiver receiver = KVY__RECEIVER__INIT;

	receiver.node = xformat(TENANT_RECEIVER_FORMAT, node, tenant->name);
	size_t at = find(receivers, receiver.node);
	bool is_known = at < receivers->count;

	receiver.room =
		is_known ? receivers->items[at]->room : chains_tenant_room(tenant->max_bytes);
	receiver.room -= MIN(receiver.room, cost);
	/* The nodes' own entries count their failures, and must not be crowded out. */
	if (is_known || receivers->count < MAX_RECEIVERS / 2)
		receivers_note(receivers, &receiver);
	free(receiver.node);
}

bool receivers_have_failures(const struct receivers *receivers)
{
	for (size_t i = 0; i < receivers->count; i++)
		if (receivers->items[i]->failures)
			return true;
	return false;
}

void receivers_clear(struct receivers *receivers)
{
	for (size_t i = 0; i < receivers->count; i++)
		message_free(receivers->items[i]);
	free(receivers->items);
	*receivers = (struct receivers){0};
}
