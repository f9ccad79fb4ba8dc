/* Writeback: which cached blocks go to disk, and when. */
#include "store/internal.h"

#include <sys/param.h>

/* Lets the request that made the blocks finish first, unless RAM is filling up with them. */
#define DELAY SECOND
#define URGENT_FRACTION 8
/* Blocks that were never used again may rewrite the disk budget, or this, once in each period. */
#define MIN_WEAR_BUDGET (8 * GIB)
#define WEAR_PERIOD (6 * HOUR)
#define MAX_QUEUED (1U << 20)

static double full_wear_budget(const struct store *store)
{
	uint64_t budget = store->budget[LEVEL_DISK];

	return (double)(budget > MIN_WEAR_BUDGET ? budget : MIN_WEAR_BUDGET);
}

void writeback_init(struct store *store)
{
	store->writeback.wear_budget = full_wear_budget(store);
	store->writeback.wear_budget_at = clock_now();
	store->writeback.due_at = INT64_MAX;
}

/* A block that a durable one continues counts as used again. */
static bool is_worth_the_wear(struct store *store, const struct store_entry *entry)
{
	struct writeback *writeback = &store->writeback;
	kvy_time now = clock_now();
	double full = full_wear_budget(store);
	double cost = (double)record_footprint(entry->size);

	if (entry->kept || entry_mark(entry).rank > 0 || entry->children > entry->children_in_ram)
		return true;

	double earned = full * (double)(now - writeback->wear_budget_at) / WEAR_PERIOD;
	double wear_budget = MIN(full, writeback->wear_budget + earned);

	writeback->wear_budget_at = now;
	writeback->wear_budget = wear_budget < cost ? wear_budget : wear_budget - cost;
	return wear_budget >= cost;
}

static bool is_only_in_ram(const struct store_entry *entry)
{
	return entry && entry->copy && !entry->on_disk;
}

static bool is_urgent(const struct store *store)
{
	return store->writeback.bytes >= store->budget[LEVEL_RAM] / URGENT_FRACTION;
}

static bool is_left_out(const struct store_entry *entry)
{
	return is_only_in_ram(entry) && !entry->queued;
}

/* Under the entry's shard. True when the caller is to put it in the writeback queue. */
static bool admit(struct store *store, struct store_entry *entry, bool brings_parent)
{
	struct writeback *writeback = &store->writeback;
	uint64_t urgent = store->budget[LEVEL_RAM] / URGENT_FRACTION;
	uint64_t bytes = arena_footprint(entry->size);

	entry->passed_over = writeback->count >= MAX_QUEUED;
	if (entry->passed_over)
		return false;
	entry->queued = true;
	entry->brings_parent = brings_parent;

	uint64_t before = atomic_fetch_add(&writeback->bytes, bytes);

	if (before < urgent && before + bytes >= urgent)
		sem_post(&store->disk_writer_wake);
	if (entry->in_writeback)
		return false;
	entry->in_writeback = true;
	entry_ref(store, entry);
	writeback->count++;
	return true;
}

static void append(struct store *store, struct store_entry *entry)
{
	DISK_WRITER_PUSH(store, &store->writeback.arrivals, entry, next_in_writeback);
}

static void prepend(struct writeback *writeback, struct store_entry *entry)
{
	entry->next_in_writeback = writeback->queue;
	writeback->queue = entry;
}

void writeback_offer(struct store *store, struct store_entry *entry)
{
	if (store->disk && is_left_out(entry) && admit(store, entry, is_left_out(entry->parent)))
		append(store, entry);
}

void writeback_offer_parent(struct store *store, struct store_entry *entry)
{
	if (is_left_out(entry->parent) && admit(store, entry->parent, true))
		append(store, entry->parent);
}

kvy_time writeback_due_at(struct store *store)
{
	struct writeback *writeback = &store->writeback;

	if (!writeback->queue && !writeback->arrivals)
		return writeback->due_at = INT64_MAX;
	if (writeback->due_at == INT64_MAX)
		writeback->due_at = clock_now() + DELAY;
	return is_urgent(store) || writeback->hurried ? 0 : writeback->due_at;
}

static struct store_entry *take_next(struct writeback *writeback)
{
	struct store_entry *entry =
		writeback->queue ? NULL : atomic_exchange(&writeback->arrivals, NULL);

	for (struct store_entry *next; entry; entry = next) {
		next = entry->next_in_writeback;
		prepend(writeback, entry);
	}
	entry = writeback->queue;
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is due, so there is one */
	writeback->queue = entry->next_in_writeback;
	return entry;
}

/* Puts the entry back, behind its parent. */
static void bring_parent(struct store *store, struct store_entry *entry)
{
	entry->brings_parent = false;
	if (is_left_out(entry->parent) && admit(store, entry->parent, true)) {
		prepend(&store->writeback, entry);
		prepend(&store->writeback, entry->parent);
	} else {
		append(store, entry);
	}
}

void writeback_write_next(struct store *store)
{
	struct store_entry *entry = take_next(&store->writeback);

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
		disk_writer_save_held(store, entry, false);
	if (entry->queued && entry->generation != generation) {
		append(store, entry);
		entry_unlock(store, entry);
		return;
	}
	if (entry->queued) {
		entry->queued = false;
		entry->passed_over = is_only_in_ram(entry);
		store->writeback.bytes -= arena_footprint(entry->size);
	}
	entry->in_writeback = false;
	store->writeback.count--;
	entry_unref_and_unlock(store, entry);
}
