/* Write-behind: which cached blocks go to disk, and when. */
#include "store/internal.h"

/* Lets the request that made the blocks finish first, unless RAM is filling up with them. */
#define DELAY SECOND
#define URGENT_FRACTION 8
/* Blocks that were never used again may rewrite the disk budget, or this, once in each period. */
#define MIN_ALLOWANCE (8 * GIB)
#define ALLOWANCE_PERIOD (6 * HOUR)
#define MAX_QUEUED (1U << 20)

static double full_allowance(const struct store *store)
{
	uint64_t budget = store->budget[LEVEL_DISK];

	return (double)(budget > MIN_ALLOWANCE ? budget : MIN_ALLOWANCE);
}

void backlog_init(struct store *store)
{
	store->backlog.allowance = full_allowance(store);
	store->backlog.allowance_at = clock_now();
}

/* A block that a durable one continues counts as used again. */
static bool is_worth_the_wear(struct store *store, const struct entry *entry)
{
	struct backlog *backlog = &store->backlog;
	kvy_time now = clock_now();
	double full = full_allowance(store);
	double cost = (double)record_footprint(entry->size);

	if (entry_mark(entry).rank > 0 || entry->children > entry->children_in_ram)
		return true;
	backlog->allowance += full * (double)(now - backlog->allowance_at) / ALLOWANCE_PERIOD;
	backlog->allowance_at = now;
	if (backlog->allowance > full)
		backlog->allowance = full;
	if (backlog->allowance < cost)
		return false;
	backlog->allowance -= cost;
	return true;
}

static bool is_only_in_ram(const struct entry *entry)
{
	return entry && entry->copy && !entry->on_disk;
}

static bool is_urgent(const struct store *store)
{
	return store->backlog.bytes >= store->budget[LEVEL_RAM] / URGENT_FRACTION;
}

static void reverse(struct entry **items, size_t count)
{
	for (size_t i = 0; i < count / 2; i++) {
		struct entry *first = items[i];

		items[i] = items[count - 1 - i];
		items[count - 1 - i] = first;
	}
}

void backlog_offer(struct store *store, struct entry *entry)
{
	struct backlog *backlog = &store->backlog;
	size_t first = backlog->queue.count;
	bool was_urgent = is_urgent(store);

	if (!store->disk)
		return;
	for (; is_only_in_ram(entry) && !entry->queued; entry = entry->parent) {
		entry->passed_over = backlog->queue.count - backlog->next >= MAX_QUEUED;
		if (entry->passed_over)
			break;
		entry->queued = true;
		entry->holds++;
		backlog->bytes += arena_footprint(entry->size);
		entry_list_append(&backlog->queue, entry);
	}
	if (backlog->queue.count == first)
		return;
	reverse(backlog->queue.items + first, backlog->queue.count - first);
	if (first == backlog->next)
		backlog->due_at = clock_now() + DELAY;
	if (first == backlog->next || was_urgent != is_urgent(store))
		pthread_cond_signal(&store->keeper_wake);
}

kvy_time backlog_due_at(const struct store *store)
{
	if (store->backlog.next == store->backlog.queue.count)
		return INT64_MAX;
	return is_urgent(store) ? 0 : store->backlog.due_at;
}

static struct entry *take_next(struct backlog *backlog)
{
	struct entry_list *queue = &backlog->queue;
	struct entry *entry = queue->items[backlog->next++];

	if (2 * backlog->next >= queue->count) {
		queue->count -= backlog->next;
		memmove(queue->items, queue->items + backlog->next, queue->count * sizeof(entry));
		backlog->next = 0;
	}
	return entry;
}

void backlog_write_next(struct store *store)
{
	struct entry *entry = take_next(&store->backlog);

	/* Without its parent on disk, a block there would be stranded sooner or later. */
	if (entry->queued && is_only_in_ram(entry) && entry->tenant->live &&
	    !is_only_in_ram(entry->parent) && is_worth_the_wear(store, entry))
		keeper_save_held(store, entry, false);
	if (entry->queued) {
		entry->queued = false;
		entry->passed_over = is_only_in_ram(entry);
		store->backlog.bytes -= arena_footprint(entry->size);
	}
	entry_close(store, entry);
}
