#include "worker/copies/receivers.h"
#include "base/memory.h"
#include "base/message.h"

#include <string.h>

void receivers_note(struct receivers *receivers, const Kvy__Receiver *receiver)
{
	size_t at = 0;

	if (!receiver)
		return;
	while (at < receivers->count && strcmp(receivers->items[at]->node, receiver->node) != 0)
		at++;
	if (at == MAX_RECEIVERS)
		return;
	if (at < receivers->count)
		message_free(receivers->items[at]);
	else
		receivers->items = xreallocarray(receivers->items, ++receivers->count,
		                                 sizeof(*receivers->items));
	receivers->items[at] = message_clone(receiver);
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
