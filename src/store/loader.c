/* The threads that bring blocks from disk back into RAM. */
#include "base/log.h"
#include "store/internal.h"

#include <inttypes.h>
#include <unistd.h>
#include <utlist.h>

/* Pins are released without the lock, so nothing signals that RAM has come free. */
#define ROOM_POLL_MICROSECONDS 1000

kvy_status loader_read(struct store *store, struct entry *entry, const struct store_span *into)
{
	struct record record = entry_record(entry);

	pthread_mutex_unlock(&store->lock);
	kvy_status status = blockdir_read(store->disk, &record, into);
	pthread_mutex_lock(&store->lock);
	if (status != KVY_MISS_QUARANTINED)
		return status;
	if (entry->generation != record.generation || !entry->on_disk)
		return entry->quarantined ? status : KVY_MISS_EVICTING;
	entry_quarantine(store, entry);
	pthread_mutex_unlock(&store->lock);
	log_warn("quarantined a block of %" PRIu32 " bytes: its file is damaged or gone",
	         record.size);
	pthread_mutex_lock(&store->lock);
	return status;
}

static void pin_copy(struct store_pin *pin, struct copy *copy)
{
	pin->copy = copy;
	copy->references++;
	copy_claim(pin->entry->tenant, copy, pin->size);
}

static kvy_status read_copy(struct store *store, struct store_pin *pin)
{
	struct entry *entry = pin->entry;
	struct copy *copy = copy_create(store, entry, pin->size);
	struct store_span span = copy_span(copy, pin->size);

	copy_claim(entry->tenant, copy, pin->size);

	kvy_status status = loader_read(store, entry, &span);

	if (status == KVY_OK) {
		store->now++;
		if (entry->generation == pin->generation && !entry->copy)
			entry_set_copy(store, entry, copy);
		/* Another loader may have been first; only a pin of its copy keeps the block. */
		pin_copy(pin, entry->generation == pin->generation ? entry->copy : copy);
	}
	copy_unclaim(entry->tenant, copy, pin->size);
	copy_release(store, entry, copy);
	return status;
}

static kvy_status load(struct store *store, struct store_pin *pin)
{
	struct entry *entry = pin->entry;
	struct demand demand = {entry->tenant, LEVEL_RAM, arena_footprint(pin->size),
	                        .budget = store->budget[LEVEL_RAM]};

	for (;;) {
		if (!entry->tenant->live)
			return KVY_UNAUTHORIZED;
		if (entry->generation != pin->generation)
			return entry->quarantined ? KVY_MISS_QUARANTINED : KVY_MISS_EVICTING;

		bool allowed = tenant_may_claim(entry->tenant, pin->size);

		if (entry->copy && (allowed || entry->copy->claims)) {
			pin_copy(pin, entry->copy);
			return KVY_OK;
		}
		if (allowed && evict_for_room(store, &demand))
			return read_copy(store, pin);
		if (demand.bytes > demand.budget || clock_now() >= pin->give_up_at)
			return KVY_NO_SPACE;
		pthread_mutex_unlock(&store->lock);
		usleep(ROOM_POLL_MICROSECONDS);
		pthread_mutex_lock(&store->lock);
	}
}

void *loader_serve(void *context)
{
	struct store *store = context;

	pthread_mutex_lock(&store->lock);
	while (store->loads || !store->closing) {
		struct store_pin *pin = store->loads;

		if (!pin) {
			pthread_cond_wait(&store->loader_wake, &store->lock);
			continue;
		}
		DL_DELETE(store->loads, pin);

		kvy_status status = load(store, pin);

		/* From here on the copy holds the entry. */
		if (status == KVY_OK)
			entry_close(store, pin->entry);
		pthread_mutex_unlock(&store->lock);
		pin->waiter.done(pin->waiter.context, status);
		pthread_mutex_lock(&store->lock);
	}
	pthread_mutex_unlock(&store->lock);
	return NULL;
}
