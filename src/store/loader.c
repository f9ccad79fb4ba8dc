/* The threads that bring blocks from disk and VRAM back into RAM. */
#include "base/log.h"
#include "store/internal.h"

#include <inttypes.h>
#include <unistd.h>
#include <utlist.h>

/* Pins are released without the lock, so nothing signals that RAM has come free. */
#define ROOM_POLL_MICROSECONDS 1000

kvy_status loader_read(struct store *store, struct store_entry *entry,
                       const struct store_span *into)
{
	struct block_record record = entry_record(entry);

	entry_unlock(store, entry);
	kvy_status status = blockdir_read(store->disk, &record, into);
	entry_lock(store, entry);
	if (status != KVY_MISS_QUARANTINED)
		return status;
	if (entry->generation != record.generation || !entry->on_disk)
		return entry->quarantined ? status : KVY_MISS_EVICTING;
	entry_quarantine(store, entry);
	entry_unlock(store, entry);
	log_warn("quarantined a block of %" PRIu32 " bytes: its file is damaged or gone",
	         record.size);
	entry_lock(store, entry);
	return status;
}

static void unpin_copy(struct store *store, const struct store_pin *pin, struct ram_copy *copy)
{
	copy_unclaim(pin->entry->tenant, copy, pin->size);
	copy_unref(store, pin->entry, copy, pin->size);
}

/* KVY_NO_SPACE when there is no room now. Lets go of the lock meanwhile. */
static kvy_status read_copy(struct store *store, struct store_pin *pin)
{
	struct store_entry *entry = pin->entry;

	entry_unlock(store, entry);
	struct ram_copy *copy = copy_create(store, entry->tenant, pin->size);
	entry_lock(store, entry);
	if (!copy)
		return KVY_NO_SPACE;
	entry->copies++;
	entry_ref(store, entry);

	struct store_span span = copy_span(copy, pin->size);
	kvy_status status = entry->quarantined ? KVY_MISS_QUARANTINED : KVY_MISS_EVICTING;

	if (entry->generation == pin->generation && entry->in_vram)
		status = vram_read_block(store, entry, span);
	if (status != KVY_OK && entry->generation == pin->generation && entry->on_disk)
		status = loader_read(store, entry, &span);
	if (status != KVY_OK && entry->generation == pin->generation && entry->copy) {
		/* It was demoted meanwhile. */
		pin_attach_copy(pin, entry->copy);
		status = KVY_OK;
	} else if (status == KVY_OK) {
		store->now++;
		if (entry->generation == pin->generation)
			entry_set_copy(store, entry, copy);
		pin_attach_copy(pin, copy);
	}
	unpin_copy(store, pin, copy);
	return status;
}

static kvy_status try_to_load(struct store *store, struct store_pin *pin)
{
	struct store_entry *entry = pin->entry;

	if (!entry->tenant->live)
		return KVY_UNAUTHORIZED;
	if (entry->generation != pin->generation)
		return entry->quarantined ? KVY_MISS_QUARANTINED : KVY_MISS_EVICTING;
	if (!entry->copy)
		return read_copy(store, pin);
	if (!entry->copy->claims && !tenant_may_claim(entry->tenant, pin->size))
		return KVY_NO_SPACE;
	pin_attach_copy(pin, entry->copy);
	return KVY_OK;
}

kvy_status loader_promote(struct store *store, struct store_entry *entry)
{
	struct store_pin pin = {entry, NULL, entry->generation, .size = entry->size};
	kvy_status status = entry->copy ? KVY_OK : read_copy(store, &pin);

	if (pin.copy)
		unpin_copy(store, &pin, pin.copy);
	return status == KVY_OK && entry->generation != pin.generation ? KVY_MISS_EVICTING : status;
}

static void serve_reader(struct store *store, struct store_pin *pin)
{
	struct store_entry *entry = pin->entry;
	kvy_status status;

	while ((status = try_to_load(store, pin)) == KVY_NO_SPACE &&
	       pin->size <= store->budget[LEVEL_RAM] && clock_now() < pin->give_up_at) {
		entry_unlock(store, entry);
		usleep(ROOM_POLL_MICROSECONDS);
		entry_lock(store, entry);
	}
	/* From here on the copy has the reference to the entry. */
	if (status == KVY_OK)
		entry_unref(store, entry);
	pin->status = status;
}

/* The block is not pinned, but counts as new, which keeps it until its reader comes. */
static void read_ahead(struct store *store, struct store_pin *pin)
{
	struct store_entry *entry = pin->entry;

	if (try_to_load(store, pin) == KVY_OK) {
		entry->used_at = store->now;
		unpin_copy(store, pin, pin->copy);
	}
	store->bytes_ahead -= arena_footprint(pin->size);
	entry_unref(store, entry);
	free(pin);
}

static void enqueue(struct store *store, struct store_pin *pin)
{
	pthread_mutex_lock(&store->loads_lock);
	DL_APPEND(store->loads, pin);
	pthread_mutex_unlock(&store->loads_lock);
	pthread_cond_signal(&store->loader_wake);
}

void loader_request(struct store *store, struct store_pin *pin)
{
	struct store_shard *shard = entry_shard(store, pin->entry);
	bool first = !pin->entry->loading;

	entry_ref(store, pin->entry);
	pin->entry->loading = true;
	if (!first)
		DL_APPEND(shard->parked, pin);
	shard_unlock(shard);
	if (first)
		enqueue(store, pin);
}

static struct store_pin *take_parked(struct store_shard *shard, const struct store_entry *entry)
{
	struct store_pin *pin;

	DL_SEARCH_SCALAR(shard->parked, pin, entry, entry);
	if (pin)
		DL_DELETE(shard->parked, pin);
	return pin;
}

/* One read serves all who came for the block meanwhile. After a failure, the next one tries. */
static void load(struct store *store, struct store_pin *pin)
{
	struct store_entry *entry = pin->entry;
	struct store_pin *served = NULL;
	struct store_pin *next;

	entry_lock(store, entry);
	entry_ref(store, entry);
	do {
		if (pin->waiter.done) {
			serve_reader(store, pin);
			LL_PREPEND(served, pin);
		} else {
			read_ahead(store, pin);
		}
		pin = take_parked(entry_shard(store, entry), entry);
	} while (pin && entry->copy);
	entry->loading = pin != NULL;
	entry_unref_and_unlock(store, entry);
	if (pin)
		enqueue(store, pin);
	LL_FOREACH_SAFE (served, pin, next)
		pin->waiter.done(pin->waiter.context, pin->status);
}

void *loader_serve(void *context)
{
	struct store *store = context;

	pthread_mutex_lock(&store->loads_lock);
	while (store->loads || !store->loaders_closing) {
		struct store_pin *pin = store->loads;

		if (!pin) {
			pthread_cond_wait(&store->loader_wake, &store->loads_lock);
			continue;
		}
		DL_DELETE(store->loads, pin);
		pthread_mutex_unlock(&store->loads_lock);
		load(store, pin);
		pthread_mutex_lock(&store->loads_lock);
	}
	pthread_mutex_unlock(&store->loads_lock);
	return NULL;
}
