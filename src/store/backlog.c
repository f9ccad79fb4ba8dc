/* Write-behind: which cached blocks go to disk, and when. */
#include "store/internal.h"

#include <sys/param.h>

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
	store->backlog.due_at = INT64_MAX;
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

	double earned = full * (double)(now - backlog->allowance_at) / ALLOWANCE_PERIOD;
	double allowance = MIN(full, backlog->allowance + earned);

	backlog->allowance_at = now;
	backlog->allowance = allowance < cost ? allowance : allowance - cost;
	return allowance >= cost;
}

static bool is_only_in_ram(const struct entry *entry)
{
	return entry && entry->copy && !entry->on_disk;
}

static bool is_urgent(const struct store *store)
{
	return store->backlog.bytes >= store->budget[LEVEL_RAM] / URGENT_FRACTION;
}

static bool is_left_out(const struct entry *entry)
{
	return is_only_in_ram(entry) && !entry->queued;
}

/* Under the entry's shard. True when the caller is to put it in the backlog's list. */
static bool admit(struct store *store, struct entry *entry, bool brings_parent)
{
	struct backlog *backlog = &store->backlog;
	uint64_t urgent = store->budget[LEVEL_RAM] / URGENT_FRACTION;
	uint64_t bytes = arena_footprint(entry->size);

	entry->passed_over = backlog->count >= MAX_QUEUED;
	if (entry->passed_over)
		return false;
	entry->queued = true;
	entry->brings_parent = brings_parent;

	uint64_t before = atomic_fetch_add(&backlog->bytes, bytes);

	if (before < urgent && before + bytes >= urgent)
		sem_post(&store->keeper_wake);
	if (entry->in_backlog)
		return false;
	entry->in_backlog = true;
	entry->holds++;
	backlog->count++;
	return true;
}

static void append(struct store *store, struct entry *entry)
{
	KEEPER_PUSH(store, &store->backlog.arrivals, entry, next_in_backlog);
}

static void prepend(struct backlog *backlog, struct entry *entry)
{
	entry->next_in_backlog = backlog->queue;
	backlog->queue = entry;
}

void backlog_offer(struct store *store, struct entry *entry)
{
	if (store->disk && is_left_out(entry) && admit(store, entry, is_left_out(entry->parent)))
		append(store, entry);
}

void backlog_offer_parent(struct store *store, struct entry *entry)
{
	if (is_left_out(entry->parent) && admit(store, entry->parent, true))
		append(store, entry->parent);
}

kvy_time backlog_due_at(struct store *store)
{
	struct backlog *backlog = &store->backlog;

	if (!backlog->queue && !backlog->arrivals)
		return backlog->due_at = INT64_MAX;
	if (backlog->due_at == INT64_MAX)
		backlog->due_at = clock_now() + DELAY;
	return is_urgent(store) ? 0 : backlog->due_at;
}

static struct entry *take_next(struct backlog *backlog)
{
	struct entry *entry = backlog->queue ? NULL : atomic_exchange(&backlog->arrivals, NULL);

	for (struct entry *next; entry; entry = next) {
		next = entry->next_in_backlog;
		prepend(backlog, entry);
	}
	entry = backlog->queue;
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is due, so there is one */
	backlog->queue = entry->next_in_backlog;
	return entry;
}

/* Puts the entry back, behind its parent. */
static void bring_parent(struct store *store, struct entry *entry)
{
	entry->brings_parent = false;
	if (is_left_out(entry->parent) && admit(store, entry->parent, true)) {
		prepend(&store->backlog, entry);
		prepend(&store->backlog, entry->parent);
	} else {
		append(store, entry);
	}
}

void backlog_write_next(struct store *store)
{
	struct entry *entry = take_next(&store->backlog);

	entry_lock(store, entry);

	bool wanted = entry->queued && is_only_in_ram(entry) && entry->tenant->live;
	uint64_t generation = entry->generation;

	/* A parent that was put after its child has yet to have its turn. */
	if (wanted && is_only_in_ram(entry->parent) &&
	    (entry->brings_parent || entry->parent->queued)) {
		bring_parent(store, entry);
		entry_unlock(store, entry);
		return;
	}
	/* Without its parent on disk, a block there would be stranded sooner or later. */
	if (wanted && !is_only_in_ram(entry->parent) && is_worth_the_wear(store, entry))
		keeper_save_held(store, entry, false);
	if (entry->queued && entry->generation != generation) {
		append(store, entry);
		entry_unlock(store, entry);
		return;
	}
	if (entry->queued) {
		entry->queued = false;
		entry->passed_over = is_only_in_ram(entry);
		store->backlog.bytes -= arena_footprint(entry->size);
	}
	entry->in_backlog = false;
	store->backlog.count--;
	entry_close_and_unlock(store, entry);
}
