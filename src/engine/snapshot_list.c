#include "engine/snapshot_list.h"

#include <string.h>

static void forget_one(struct snapshot_list *list)
{
	size_t oldest = 0;

	while (oldest < list->count && !snapshot_list_supersedes(list, oldest))
		oldest++;
	if (oldest == list->count)
		oldest = 0;
	list->count--;
	memmove(&list->items[oldest], &list->items[oldest + 1],
	        (list->count - oldest) * sizeof(*list->items));
}

void snapshot_list_add(struct snapshot_list *list, size_t position, bool is_fork)
{
	for (size_t i = 0; i < list->count; i++) {
		if (list->items[i].position == position) {
			list->items[i].is_fork |= is_fork;
			return;
		}
	}
	if (list->count == SNAPSHOTS_LISTED)
		forget_one(list);
	size_t at = list->count++;
	for (; at > 0 && list->items[at - 1].position > position; at--)
		list->items[at] = list->items[at - 1];
	list->items[at].position = (uint32_t)position;
	list->items[at].is_fork = is_fork;
}

void snapshot_list_cut(struct snapshot_list *list, size_t last)
{
	while (list->count > 0 && list->items[list->count - 1].position > last)
		memset(&list->items[--list->count], 0, sizeof(*list->items));
}

bool snapshot_list_supersedes(const struct snapshot_list *list, size_t index)
{
	size_t later = 0;

	for (size_t i = index + 1; i < list->count; i++)
		later += !list->items[i].is_fork;
	return !list->items[index].is_fork && later >= SNAPSHOTS_KEPT;
}
