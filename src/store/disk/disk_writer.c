/*
 * The one thread that changes the disk, which keeps removals, purges and writes in order: a block
 * is never acknowledged while an older file of the same name could come back in its place.
 */
#include "store/internal.h"

#include <signal.h>
#include <utlist.h>

void disk_writer_remove(struct store *store, const struct block_record *record)
{
	struct file_removal *removal = xmalloc(sizeof(*removal));

	removal->record = *record;
	DISK_WRITER_PUSH(store, &store->removals, removal, next);
}

static void remove_files(struct store *store)
{
	struct file_removal *all = atomic_exchange(&store->removals, NULL);
	struct file_removal *removal, *next;

	LL_FOREACH_SAFE (all, removal, next) {
		if (blockdir_remove(store->disk, &removal->record))
			free(removal);
		else
			LL_PREPEND(store->failed_removals, removal);
	}
}

/* One failure is enough to say no. */
bool disk_writer_catch_up(struct store *store)
{
	remove_files(store);
	while (store->failed_removals) {
		struct file_removal *removal = store->failed_removals;

		if (!blockdir_remove(store->disk, &removal->record))
			return false;
		store->failed_removals = removal->next;
		free(removal);
	}
	return true;
}

static kvy_status make_room(struct store *store, struct store_tenant *tenant, uint64_t bytes)
{
	struct room_demand demand = {tenant, LEVEL_DISK, bytes,
	                             .budget = store->budget[LEVEL_DISK]};

	/* A disk that cannot remove files takes no more, and nothing is evicted for it. */
	if (!disk_writer_catch_up(store))
		return KVY_IO_ERROR;

	struct blockdir_space space = blockdir_measure(store->disk);
	uint64_t taken = space.margin + store->reserved_disk;
	uint64_t spare = space.free > taken ? space.free - taken : 0;
	uint64_t possible = store->used[LEVEL_DISK] + spare;

	/* On a nearly full file system the tier stops growing, and cached blocks turn over. */
	if (spare < demand.bytes && possible < demand.budget) {
		demand.budget = possible;
		demand.spare_durable = true;
	}
	if (!evict_for_room(store, &demand))
		return KVY_NO_SPACE;
	return disk_writer_catch_up(store) ? KVY_OK : KVY_IO_ERROR;
}

/* Lets go of the entry's lock meanwhile. */
static kvy_status save(struct store *store, struct store_entry *entry,
                       const struct block_record *record, const struct ram_copy *copy)
{
	entry_unlock(store, entry);
	kvy_status status = make_room(store, entry->tenant, record_footprint(record->size));
	if (status == KVY_OK)
		status = blockdir_write(store->disk, record, copy_span(copy, record->size));
	entry_lock(store, entry);
	return status;
}

kvy_status disk_writer_save_held(struct store *store, struct store_entry *entry, bool durable)
{
	struct block_record record = entry_record(entry);
	struct ram_copy *copy = entry->copy;

	record.durable = durable;
	copy_ref(copy);
	store->saving = durable ? NULL : copy;

	kvy_status status = save(store, entry, &record, copy);

	store->saving = NULL;
	if (status == KVY_OK && entry->generation == record.generation) {
		entry->durable = durable;
		entry_set_on_disk(store, entry, true);
	} else if (status == KVY_OK || status == KVY_UNKNOWN) {
		disk_writer_remove(store, &record);
	}
	copy_unref(store, entry, copy, record.size);
	return status;
}

static kvy_status save_new(struct store *store, struct store_write *write)
{
	struct store_entry *entry = write->entry;
	struct block_record record = write_record(write);

	record.durable = true;

	kvy_status status = save(store, entry, &record, write->copy);

	if (status == KVY_OK && !entry->generation && entry->tenant->live) {
		write_publish(store, write);
		entry->durable = true;
		entry_set_on_disk(store, entry, true);
	} else if (status == KVY_OK || status == KVY_UNKNOWN) {
		disk_writer_remove(store, &record);
	}
	return status;
}

/* Nothing is promised of a file before it has been read back, even one that was durable once. */
static kvy_status confirm_file(struct store *store, struct store_entry *entry)
{
	struct block_record record = entry_record(entry);
	kvy_status status = loader_read(store, entry, NULL);

	if (status != KVY_OK)
		return status;
	entry_unlock(store, entry);
	status = blockdir_make_durable(store->disk, &record);
	entry_lock(store, entry);
	if (entry->generation != record.generation || entry->durable)
		return status;
	/* A failed sync marks the pages clean, so a second could succeed with nothing on disk. */
	if (status == KVY_OK)
		entry->durable = true;
	else
		entry_leave_disk(store, entry);
	return status;
}

static kvy_status commit_cached(struct store *store, struct store_write *write)
{
	struct store_entry *entry = write->entry;

	if (entry->generation)
		return entry->copy || !entry->on_disk ? KVY_OK : loader_read(store, entry, NULL);
	write_publish(store, write);
	writeback_offer(store, entry);
	return KVY_OK;
}

/* Goes round again when the block changed hands, or proved damaged, while the lock was away. */
static kvy_status carry_out(struct store *store, struct store_write *write)
{
	struct store_entry *entry = write->entry;

	while (entry->tenant->live) {
		uint64_t generation = entry->generation ? entry->generation : write->generation;
		kvy_status status;

		if (!entry->generation && !write->copy)
			return KVY_MISS_ABSENT;
		if (!write->durable)
			status = commit_cached(store, write);
		else if (!entry->generation)
			status = save_new(store, write);
		else if (entry->on_disk)
			status = confirm_file(store, entry);
		else if ((status = loader_promote(store, entry)) == KVY_OK)
			status = disk_writer_save_held(store, entry, true);

		if (status == KVY_OK && entry->generation == generation && entry->tenant->live)
			return KVY_OK;
		if (status != KVY_OK && status != KVY_MISS_QUARANTINED &&
		    status != KVY_MISS_EVICTING)
			return status;
	}
	return KVY_UNAUTHORIZED;
}

static void commit(struct store *store, struct store_write *write)
{
	struct store_waiter waiter = write->waiter;
	struct store_entry *entry = write->entry;

	entry_lock(store, entry);

	kvy_status status = carry_out(store, write);

	if (status == KVY_OK) {
		*write->result = entry->generation;
		/* After a restart the block is of use only if its prefix is there too. */
		if (write->durable)
			writeback_offer_parent(store, entry);
	}
	write_finish(store, write);
	remove_files(store);
	waiter.done(waiter.context, status);
}

static void commit_waiting(struct store *store)
{
	struct store_write *newest = atomic_exchange(&store->waiting_writes, NULL);
	struct store_write *oldest = NULL;
	struct store_write *write, *next;

	LL_FOREACH_SAFE (newest, write, next)
		LL_PREPEND(oldest, write);
	LL_FOREACH_SAFE (oldest, write, next) {
		/*
		 * An owner that has come back must not write into a folder that is yet to be
		 * purged.
		 */
		if (store->settle_at == 0)
			store_settle(store);
		commit(store, write);
	}
}

/* The start reads names only; files that a power cut left short are found here, when idle. */
static void check_next_length(struct store *store, uint64_t *cursor)
{
	struct store_shard *shard = &store->shards[shard_of_generation(*cursor)];

	shard_lock(shard);
	struct store_entry *entry = shard_advance(shard, cursor);
	bool due = entry && entry->on_disk && !entry->copy;
	struct block_record record = due ? entry_record(entry) : (struct block_record){0};
	shard_unlock(shard);
	if (!due || !blockdir_is_cut(store->disk, &record))
		return;
	entry = entry_lock_generation(store, record.generation);
	if (!entry)
		return;
	if (entry->tenant->live)
		entry_quarantine(store, entry);
	entry_unref_and_unlock(store, entry);
}

static void rest_until(struct store *store, kvy_time deadline)
{
	struct timespec until = {deadline / SECOND, deadline % SECOND};

	sem_clockwait(&store->disk_writer_wake, CLOCK_MONOTONIC, &until);
	while (sem_trywait(&store->disk_writer_wake) == 0)
		continue;
}

/* A write past the process's file size limit then fails, in place of ending the process. */
static void block_size_signal(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGXFSZ);
	pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

void *disk_writer_serve(void *context)
{
	struct store *store = context;
	uint64_t checked = store->disk ? 0 : CURSOR_END;

	block_size_signal();
	for (;;) {
		/* Read first, so that all that came before the close is seen. */
		bool closing = store->closing;
		kvy_time now = clock_now();
		kvy_time writeback_at = writeback_due_at(store);
		kvy_time settle_at = store->settle_at;

		if (store->removals)
			remove_files(store);
		else if (settle_at <= now)
			store_settle(store);
		else if (store->reclaims)
			disk_writer_reclaim(store);
		else if (store->waiting_writes)
			commit_waiting(store);
		else if (closing && (writeback_at == INT64_MAX || now >= store->close_by))
			break;
		else if (closing || writeback_at <= now)
			writeback_write_next(store);
		else if (checked != CURSOR_END && store->served)
			check_next_length(store, &checked);
		else
			rest_until(store, writeback_at < settle_at ? writeback_at : settle_at);
	}
	disk_writer_catch_up(store);
	return NULL;
}
