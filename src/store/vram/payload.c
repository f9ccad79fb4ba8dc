/*
 * Payloads between a client's window, the VRAM tier and RAM. Without MPS, each launch of the kernel
 * may wait for the engine's time slice to end, so a batch's copies are queued to share one launch.
 */
#include "block/checksum.h"
#include "store/internal.h"

static struct mirror_key key_of(const struct store_pin *pin)
{
	return (struct mirror_key){pin->entry, pin->generation};
}

static bool is_only_in_vram(const struct store_entry *entry)
{
	return !entry->copy && !entry->on_disk;
}

/* For a block whose kept mirror has gone. Lets go of the lock meanwhile. */
static void leave_vram(struct store *store, struct store_entry *entry, bool damaged)
{
	vram_discard_kept(store->vram, entry_mirror_key(entry));
	entry->in_vram = false;
	if (!is_only_in_vram(entry)) {
		entry_update(store, entry);
		writeback_offer(store, entry);
	} else if (damaged) {
		entry_quarantine(store, entry);
	} else {
		entry_drop(store, entry);
	}
}

kvy_status vram_read_block(struct store *store, struct store_entry *entry, struct store_span into)
{
	struct mirror_key key = entry_mirror_key(entry);
	uint32_t checksum = entry->checksum;

	entry_unlock(store, entry);
	bool copied = vram_download(store->vram, key, into);
	bool good = copied && span_checksum(&entry->name, into) == checksum;
	entry_lock(store, entry);
	if (good)
		return KVY_OK;
	if (entry->generation == key.generation && entry->in_vram)
		leave_vram(store, entry, copied);
	return entry->quarantined ? KVY_MISS_QUARANTINED : KVY_MISS_EVICTING;
}

bool vram_demote_block(struct store *store, uint64_t generation, bool may_copy)
{
	struct store_entry *entry = entry_lock_generation(store, generation);

	if (!entry)
		return false;
	bool copied = may_copy && is_only_in_vram(entry) && loader_promote(store, entry) == KVY_OK;
	if (entry->generation == generation && entry->in_vram)
		leave_vram(store, entry, false);
	entry_unref_and_unlock(store, entry);
	return copied;
}

void vram_refresh_block(struct store *store, uint64_t generation)
{
	struct store_shard *shard = &store->shards[shard_of_generation(generation)];

	shard_lock(shard);
	struct store_entry *entry = shard_find_generation(shard, generation);
	if (entry)
		entry_refresh(store, entry);
	shard_unlock(shard);
}

/* Queues what the copy engines do for a block: the upload of its mirror, or else its delivery. */
static void queue_upload(struct store *store, const struct gpu_window *window,
                         struct store_pin *pin, const struct iovec *target)
{
	const struct vram_use *use = &pin->use;

	if (pin->copy)
		pin->use =
			vram_begin(store->vram, window->ordinal, key_of(pin), pin->size, VRAM_GET);
	if (!use->mirror || use->empty)
		gpu_copy(window->stream, use->mirror ? use->runs : target,
		         store_pin_payload(pin).runs, pin->size);
}

static void queue_delivery(const struct gpu_window *window, const struct store_pin *pin,
                           const struct iovec *target, uint32_t *checksum)
{
	if (!pin->use.mirror)
		return;
	*checksum = checksum_begin(&pin->entry->name);
	gpu_copy_checksummed(window->stream, target, pin->use.runs, pin->size, checksum);
}

/* The block may have gone before its mirror was made, or have counted on one that proved bad. */
static void end_delivery(struct store *store, struct store_pin *pin, enum vram_outcome outcome)
{
	struct store_entry *entry = pin->entry;

	vram_end(store->vram, &pin->use, outcome);
	entry_lock(store, entry);
	entry_ref(store, entry);
	if (entry->generation != pin->generation)
		vram_forget(store->vram, key_of(pin));
	else if (outcome == VRAM_DAMAGED && entry->in_vram &&
	         !vram_is_kept(store->vram, key_of(pin)))
		leave_vram(store, entry, true);
	entry_unref_and_unlock(store, entry);
}

const char *store_copy_to_gpu(struct store *store, const struct gpu_window *window,
                              struct store_pin *const *pins, const struct iovec *targets,
                              size_t count)
{
	uint32_t *checksums = xcalloc(count, sizeof(*checksums));
	const char *loss = NULL;
	bool repeated = false;

	for (size_t i = 0; i < count; i++)
		queue_upload(store, window, pins[i], &targets[i]);
	for (size_t i = 0; i < count; i++)
		queue_delivery(window, pins[i], &targets[i], &checksums[i]);
	const char *failure = gpu_wait(window->stream);
	for (size_t i = 0; i < count; i++) {
		struct store_pin *pin = pins[i];
		bool damaged = !failure && pin->use.mirror && checksums[i] != pin->checksum;

		end_delivery(store, pin,
		             failure   ? VRAM_UNTRIED
		             : damaged ? VRAM_DAMAGED
		                       : VRAM_GOOD);
		if (damaged && !pin->copy)
			loss = "a block in VRAM is damaged";
		/* If RAM is damaged too, the reader will find out and report it. */
		if (damaged && pin->copy) {
			gpu_copy(window->stream, &targets[i], pin->copy->runs, pin->size);
			repeated = true;
		}
	}
	free(checksums);
	if (repeated)
		failure = gpu_wait(window->stream);
	return failure ? failure : loss;
}

/*
 * The client can still write to its window, so the checksum is of the store's own copy. That goes
 * on to RAM at once, which makes most demotions free and lets it be written behind.
 */
const char *store_copy_from_gpu(struct store *store, const struct gpu_window *window,
                                struct store_gpu_put *puts, size_t count)
{
	struct vram_use *uses = xcalloc(count, sizeof(*uses));

	for (size_t i = 0; i < count; i++) {
		const struct store_write *write = puts[i].write;
		const struct mirror_key key = {write->entry, write->generation};

		uses[i] = vram_begin(store->vram, window->ordinal, key, write->size, VRAM_PUT);
		puts[i].checksum = checksum_begin(&write->entry->name);
		if (uses[i].mirror)
			gpu_copy_checksummed(window->stream, uses[i].runs, &puts[i].source,
			                     write->size, &puts[i].checksum);
	}
	for (size_t i = 0; i < count; i++) {
		struct store_span ram = store_write_payload(puts[i].write);

		gpu_copy(window->stream, ram.runs, uses[i].mirror ? uses[i].runs : &puts[i].source,
		         ram.size);
	}
	const char *failure = gpu_wait(window->stream);
	for (size_t i = 0; i < count; i++) {
		if (!failure && !uses[i].mirror)
			puts[i].checksum = span_checksum(&puts[i].write->entry->name,
			                                 store_write_payload(puts[i].write));
		vram_end(store->vram, &uses[i], failure ? VRAM_UNTRIED : VRAM_GOOD);
	}
	free(uses);
	return failure;
}
