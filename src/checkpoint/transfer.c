#include "base/file.h"
#include "checkpoint/cache.h"

#include <utlist.h>

#define SYNC_BYTES (64 * MIB)

/* Finding out what is here and making room for the rest, on the pool. */
struct transfer_admission {
	struct checkpoint_transfer *transfer;
	struct gc_root *gc_roots;
	size_t gc_root_count;
	uint64_t reserved_bytes; /* of the disk, until the transfer counts them as absent */
	bool lacks_manifest;
	bool admitted;
	struct error error;
};

struct transfer_seal {
	struct checkpoint_transfer *transfer;
	bool sealed;
	struct error error;
};

struct transfer_sync {
	struct checkpoint_transfer *transfer;
	size_t file;
	bool synced;
	struct error error;
};

struct staging *transfer_leader(const struct checkpoint_transfer *transfer)
{
	struct staging *staging;

	DL_SEARCH_SCALAR(transfer->stagings, staging, ended, false);
	return staging;
}

static void enter(struct checkpoint_transfer *transfer, enum transfer_phase phase)
{
	transfer->phase = phase;
	checkpoint_cache_wake(transfer->cache);
}

void transfer_end(struct checkpoint_transfer *transfer, const char *failure)
{
	struct staging *staging;

	/* Whoever waits now came after the stop, and gets a run of its own. */
	if (transfer->phase != TRANSFER_STOPPING) {
		transfer->succeeded = !failure;
		DL_FOREACH (transfer->stagings, staging)
			staging_end(staging, failure);
	}
	enter(transfer, TRANSFER_STOPPING);
}

void transfer_reset(struct checkpoint_transfer *transfer)
{
	fetches_trim(transfer, 0);
	if (transfer->succeeded) {
		manifest_free(transfer->sealed);
		transfer->sealed = transfer->tree->manifest;
		transfer->tree->manifest = NULL;
		transfer->succeeded = false;
	}
	tree_free(transfer->tree);
	dedup_free(transfer->dedup);
	free(transfer->manifest);
	transfer->tree = NULL;
	transfer->dedup = NULL;
	transfer->manifest = NULL;
	transfer->next_chunk = 0;
	transfer->held_bytes = 0;
	transfer->absent_bytes = 0;
}

static bool prepare_tree(struct transfer_admission *admission)
{
	struct checkpoint_transfer *transfer = admission->transfer;
	struct error *error = &admission->error;
	struct checkpoint_gc gc;

	/* An operator may have emptied the disk by hand. */
	if (!directory_create(transfer->cache->directory, error))
		return false;
	gc_scan(&gc, transfer->cache->directory, &transfer->revision, admission->gc_roots,
	        admission->gc_root_count);
	bool prepared =
		gc_make_room(&gc, transfer->tree, transfer->cache->budget,
	                     &transfer->cache->evictable, error) &&
		(!transfer->manifest || tree_save_manifest(transfer->directory, transfer->manifest,
	                                                   transfer->manifest_size, error)) &&
		tree_lay_out(transfer->tree, error);
	if (prepared)
		transfer->dedup = dedup_build(&gc, transfer->tree);
	admission->reserved_bytes = gc.reserved_bytes;
	gc_finish(&gc);
	return prepared;
}

static void admit(void *context)
{
	struct transfer_admission *admission = context;
	struct checkpoint_transfer *transfer = admission->transfer;
	struct manifest *manifest =
		transfer->manifest ? manifest_decode(transfer->manifest, transfer->manifest_size,
	                                             &admission->error)
				   : tree_load_manifest(transfer->directory, &transfer->revision);

	if (!manifest) {
		admission->lacks_manifest = !transfer->manifest;
		return;
	}
	transfer->tree = tree_survey(transfer->directory, manifest);
	/* A manifest that had to be fetched must be stored again, however whole the files are. */
	admission->admitted =
		(transfer->tree->whole && !transfer->manifest) || prepare_tree(admission);
	tree_mark_used(transfer->directory);
}

static void on_admitted(void *context)
{
	struct transfer_admission *admission = context;
	struct checkpoint_transfer *transfer = admission->transfer;
	struct checkpoint_cache *cache = transfer->cache;

	transfer->working = false;
	cache->admitting = false;
	free(transfer->manifest);
	transfer->manifest = NULL;
	if (admission->lacks_manifest) {
		enter(transfer, TRANSFER_FETCHING_MANIFEST);
	} else if (admission->admitted) {
		transfer->held_bytes = transfer->tree->held_bytes;
		transfer->synced_bytes = transfer->held_bytes;
		transfer->absent_bytes = transfer->tree->absent_bytes;
		transfer->stored_bytes = transfer->tree->stored_bytes;
		enter(transfer, TRANSFER_FILLING);
		if (transfer->tree->whole)
			transfer_end(transfer, NULL);
	} else {
		transfer_end(transfer, admission->error.message);
	}
	checkpoint_cache_reserve(cache);
	cache->evictable.reserve(cache->evictable.context, -(int64_t)admission->reserved_bytes);
	free(admission->gc_roots);
	free(admission);
}

static void start_admission(struct checkpoint_transfer *transfer)
{
	struct checkpoint_cache *cache = transfer->cache;
	struct transfer_admission *admission = xcalloc(1, sizeof(*admission));
	const struct checkpoint_transfer *other;
	size_t count;

	DL_COUNT(cache->transfers, other, count);
	admission->transfer = transfer;
	admission->gc_roots = xcalloc(count, sizeof(struct gc_root));
	DL_FOREACH (cache->transfers, other)
		if (other->stagings || other->working || other->syncing || other->fetch_count)
			admission->gc_roots[admission->gc_root_count++] = (struct gc_root){
				other->revision, other->stored_bytes, other->absent_bytes};
	transfer->working = true;
	cache->admitting = true;
	checkpoint_cache_submit(cache, admit, on_admitted, admission);
}

static void seal(void *context)
{
	struct transfer_seal *sealing = context;

	sealing->sealed = tree_seal(sealing->transfer->tree, &sealing->error);
}

static void on_sealed(void *context)
{
	struct transfer_seal *sealing = context;

	sealing->transfer->working = false;
	sealing->transfer->cache->slots--;
	transfer_end(sealing->transfer, sealing->sealed ? NULL : sealing->error.message);
	free(sealing);
}

static void start_sealing(struct checkpoint_transfer *transfer)
{
	struct transfer_seal *sealing = xcalloc(1, sizeof(*sealing));

	sealing->transfer = transfer;
	transfer->phase = TRANSFER_SEALING;
	transfer->working = true;
	transfer->cache->slots++;
	checkpoint_cache_submit(transfer->cache, seal, on_sealed, sealing);
}

static void sync_file(void *context)
{
	struct transfer_sync *syncing = context;

	syncing->synced = tree_sync(syncing->transfer->tree, syncing->file, &syncing->error);
}

static void on_synced(void *context)
{
	struct transfer_sync *syncing = context;

	syncing->transfer->syncing = false;
	syncing->transfer->cache->syncing = false;
	if (!syncing->synced)
		transfer_end(syncing->transfer, syncing->error.message);
	checkpoint_cache_wake(syncing->transfer->cache);
	free(syncing);
}

/* Keeps the disk's own cache draining too, so that little is left for the seal to wait for. */
static void start_syncing(struct checkpoint_transfer *transfer)
{
	struct transfer_sync *syncing = xcalloc(1, sizeof(*syncing));

	syncing->transfer = transfer;
	syncing->file = manifest_chunk(transfer->tree->manifest, transfer->next_chunk - 1).file;
	transfer->synced_bytes = transfer->held_bytes;
	transfer->syncing = true;
	transfer->cache->syncing = true;
	checkpoint_cache_submit(transfer->cache, sync_file, on_synced, syncing);
}

static void fill(struct checkpoint_transfer *transfer, size_t share, size_t vacant)
{
	const struct checkpoint_tree *tree = transfer->tree;

	while (vacant > 0 && transfer->fetch_count < share &&
	       transfer->next_chunk < tree->manifest->chunk_count) {
		uint64_t chunk = transfer->next_chunk++;

		if (tree->chunks[chunk] < CHUNK_CLAIMED) {
			fetch_start(transfer, chunk);
			vacant--;
		}
	}
	if (transfer->held_bytes == tree->manifest->bytes) {
		if (share > 0 && vacant > 0 && !transfer->syncing)
			start_sealing(transfer);
	} else if (transfer->held_bytes - transfer->synced_bytes >= SYNC_BYTES &&
	           transfer->next_chunk > 0 && !transfer->cache->syncing) {
		start_syncing(transfer);
	}
}

static void run(struct checkpoint_transfer *transfer, size_t share, size_t vacant)
{
	switch (transfer->phase) {
	case TRANSFER_IDLE:
		enter(transfer, TRANSFER_ADMITTING);
		break;
	case TRANSFER_ADMITTING:
		if (!transfer->cache->admitting)
			start_admission(transfer);
		break;
	case TRANSFER_FETCHING_MANIFEST:
		if (transfer->manifest)
			enter(transfer, TRANSFER_ADMITTING);
		else if (transfer->fetch_count == 0 && share > 0 && vacant > 0)
			fetch_start(transfer, FETCH_MANIFEST);
		break;
	case TRANSFER_FILLING:
		fill(transfer, share, vacant);
		break;
	default:
		break;
	}
}

void transfer_advance(struct checkpoint_transfer *transfer, size_t share, size_t vacant)
{
	struct staging *staging;

	if (transfer->working)
		return;
	DL_FOREACH (transfer->stagings, staging)
		if (staging->ended)
			fetches_withdraw(staging);
	struct staging *leader = transfer_leader(transfer);
	if (!leader && transfer->phase != TRANSFER_IDLE)
		transfer->phase = TRANSFER_STOPPING;
	if (transfer->phase == TRANSFER_STOPPING) {
		fetches_trim(transfer, 0);
		if (transfer->fetch_count > 0 || transfer->syncing)
			return;
		transfer_reset(transfer);
		enter(transfer, TRANSFER_IDLE);
	} else if (leader) {
		/* A stalled downloader must not sit on slots that are now another transfer's. */
		fetches_trim(transfer, share);
		run(transfer, share, vacant);
		fetches_ask(transfer, leader);
	}
}
