/* Which blocks have a mirror. */
#include "store/vram/vram.h"
#include "base/log.h"
#include "store/vram/vram_device.h"

#include <utlist.h>

static struct vram_mirror *find_mirror(struct vram_device *device, struct mirror_key key)
{
	struct vram_mirror *mirror;

	HASH_FIND(hh, device->mirrors, &key, sizeof(key), mirror);
	return mirror;
}

static void set_valid(struct vram *vram, struct vram_mirror *mirror, bool valid)
{
	bool any = mirror->valid = valid;

	DEVICES_EACH(device, vram)
	{
		const struct vram_mirror *other =
			device == mirror->device ? NULL : find_mirror(device, mirror->key);

		any |= other && other->valid;
	}
	mirror->key.entry->mirrors = MIRROR_KNOWN | (any ? MIRROR_VALID : 0);
}

static void release_memory(struct vram *vram, struct vram_mirror *mirror)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): every idle mirror has a block */
	vram->bytes -= mirror->block->footprint;
	gpu_pool_give(mirror->device->pool, mirror->block);
	mirror->block = NULL;
}

void mirror_evict(struct vram *vram, struct vram_mirror *mirror)
{
	if (mirror->valid && !mirror->users) {
		DL_DELETE(mirror->device->idle[mirror->read], mirror);
		release_memory(vram, mirror);
	}
	if (mirror->valid)
		set_valid(vram, mirror, false);
	mirror->kept = false;
}

static struct vram_device *device_of(struct vram *vram, int ordinal)
{
	struct vram_device *device = vram->devices;

	while (device->ordinal != ordinal)
		device++;
	return device;
}

static struct vram_mirror *find_kept(struct vram *vram, struct mirror_key key)
{
	DEVICES_EACH(device, vram)
	{
		struct vram_mirror *mirror = find_mirror(device, key);

		if (mirror && mirror->kept)
			return mirror;
	}
	return NULL;
}

bool vram_keep(struct vram *vram, struct mirror_key key)
{
	assert(entry_is_locked(vram->store, key.entry));
	pthread_mutex_lock(&vram->lock);
	bool kept = find_kept(vram, key) != NULL;
	for (size_t i = 0; !kept && i < vram->device_count; i++) {
		struct vram_mirror *mirror = find_mirror(&vram->devices[i], key);

		if (mirror && mirror->valid && !mirror->device->released)
			kept = mirror->kept = true;
	}
	pthread_mutex_unlock(&vram->lock);
	return kept;
}

bool vram_is_kept(struct vram *vram, struct mirror_key key)
{
	assert(entry_is_locked(vram->store, key.entry));
	pthread_mutex_lock(&vram->lock);
	bool kept = find_kept(vram, key) != NULL;
	pthread_mutex_unlock(&vram->lock);
	return kept;
}

void vram_discard_kept(struct vram *vram, struct mirror_key key)
{
	assert(entry_is_locked(vram->store, key.entry));
	pthread_mutex_lock(&vram->lock);
	struct vram_mirror *mirror = find_kept(vram, key);
	if (mirror)
		mirror_evict(vram, mirror);
	pthread_mutex_unlock(&vram->lock);
}

void vram_forget(struct vram *vram, struct mirror_key key)
{
	assert(entry_is_locked(vram->store, key.entry));
	pthread_mutex_lock(&vram->lock);
	DEVICES_EACH(device, vram)
	{
		struct vram_mirror *mirror = find_mirror(device, key);

		if (!mirror)
			continue;
		mirror_evict(vram, mirror);
		HASH_DEL(device->mirrors, mirror);
		mirror->forgotten = true;
		if (!mirror->users)
			free(mirror);
	}
	pthread_mutex_unlock(&vram->lock);
}

/*
 * A block that was read gives way only to one that has been used twice since. So neither a flood of
 * puts nor a chain that is longer than the pool can empty it.
 */
static struct vram_mirror *choose_victim(const struct vram_device *device, uint64_t previous_use)
{
	if (device->idle[0])
		return device->idle[0];
	return device->idle[1] && device->idle[1]->used_at < previous_use ? device->idle[1] : NULL;
}

struct demotion demotion_begin(struct vram *vram, struct vram_mirror *mirror)
{
	struct demotion demotion = {mirror->key.generation, mirror->used_at,
	                            mirror->block->footprint, mirror->kept};

	if (!mirror->kept)
		mirror_evict(vram, mirror);
	return demotion;
}

bool demotion_finish(struct vram *vram, const struct demotion *demotion, bool may_copy)
{
	if (demotion->kept)
		return vram_demote_block(vram->store, demotion->generation, may_copy);
	vram_refresh_block(vram->store, demotion->generation);
	return false;
}

/* Lets go of the lock while the pool grows, and while a block is demoted. */
static struct gpu_block *find_room(struct vram *vram, struct vram_device *device, size_t size,
                                   uint64_t previous_use)
{
	bool may_grow = true;

	while (!device->released && size && size <= device->limit) {
		struct gpu_block *block = gpu_pool_take(device->pool, size);

		if (block)
			return block;
		if (may_grow) {
			pthread_mutex_unlock(&vram->lock);
			may_grow = gpu_pool_grow(device->pool);
			pthread_mutex_lock(&vram->lock);
			continue;
		}
		struct vram_mirror *victim = choose_victim(device, previous_use);
		if (!victim)
			break;
		struct demotion demotion = demotion_begin(vram, victim);
		pthread_mutex_unlock(&vram->lock);
		demotion_finish(vram, &demotion, true);
		pthread_mutex_lock(&vram->lock);
	}
	return NULL;
}

static struct vram_mirror *open_mirror(struct vram_device *device, struct mirror_key key)
{
	struct vram_mirror *mirror = find_mirror(device, key);

	if (!mirror) {
		mirror = xcalloc(1, sizeof(*mirror));
		mirror->key = key;
		mirror->device = device;
		HASH_ADD(hh, device->mirrors, key, sizeof(key), mirror);
		key.entry->mirrors |= MIRROR_KNOWN;
	}
	return mirror;
}

static void leave(struct vram *vram, struct vram_mirror *mirror)
{
	if (--mirror->users)
		return;
	if (mirror->valid)
		DL_APPEND(mirror->device->idle[mirror->read], mirror);
	else if (mirror->block)
		release_memory(vram, mirror);
	if (mirror->forgotten)
		free(mirror);
}

static struct vram_use enter_valid(struct vram_mirror *mirror)
{
	if (mirror->users++ == 0)
		DL_DELETE(mirror->device->idle[mirror->read], mirror);
	return (struct vram_use){mirror, mirror->block->runs, false};
}

static struct vram_use begin_filling(struct vram *vram, struct vram_mirror *mirror, size_t size,
                                     uint64_t previous_use)
{
	/* Other readers go to RAM until it is valid. */
	mirror->users = 1;
	mirror->block = find_room(vram, mirror->device, size, previous_use);
	if (!mirror->block) {
		leave(vram, mirror);
		return (struct vram_use){0};
	}
	vram->bytes += mirror->block->footprint;
	return (struct vram_use){mirror, mirror->block->runs, true};
}

struct vram_use vram_begin(struct vram *vram, int ordinal, struct mirror_key key, size_t size,
                           enum vram_purpose purpose)
{
	struct vram_device *device = device_of(vram, ordinal);

	assert(no_shard_is_locked());
	pthread_mutex_lock(&vram->lock);
	struct vram_mirror *mirror = open_mirror(device, key);
	struct vram_use use = mirror->valid ? enter_valid(mirror) : (struct vram_use){0};
	uint64_t previous_use = mirror->used_at;
	mirror->used_at = ++vram->now;
	mirror->read = purpose == VRAM_GET;
	if (!mirror->users)
		use = begin_filling(vram, mirror, size, previous_use);
	pthread_mutex_unlock(&vram->lock);
	/* It may have grown in vain. */
	if (device->released && !use.mirror)
		gpu_pool_trim(device->pool);
	return use;
}

struct vram_use vram_begin_hit(struct vram *vram, int ordinal, struct mirror_key key)
{
	struct vram_use use = {0};

	pthread_mutex_lock(&vram->lock);
	struct vram_mirror *mirror = find_mirror(device_of(vram, ordinal), key);
	if (mirror && mirror->valid) {
		use = enter_valid(mirror);
		mirror->used_at = ++vram->now;
		mirror->read = true;
	}
	pthread_mutex_unlock(&vram->lock);
	return use;
}

void vram_end(struct vram *vram, struct vram_use *use, enum vram_outcome outcome)
{
	struct vram_mirror *mirror = use->mirror;

	if (!mirror)
		return;
	struct vram_device *device = mirror->device;
	assert(no_shard_is_locked());
	pthread_mutex_lock(&vram->lock);
	vram->hits += outcome == VRAM_GOOD && !use->empty;
	if (outcome == VRAM_GOOD && use->empty && !mirror->forgotten)
		set_valid(vram, mirror, true);
	if (outcome == VRAM_DAMAGED || (device->released && !mirror->kept))
		mirror_evict(vram, mirror);
	leave(vram, mirror);
	pthread_mutex_unlock(&vram->lock);
	*use = (struct vram_use){0};
	if (device->released)
		gpu_pool_trim(device->pool);
}

static bool download(struct vram_device *device, const struct iovec *from, struct store_span into)
{
	const char *failure = "cannot create a stream";

	pthread_mutex_lock(&device->downloading);
	if (gpu_select(device->ordinal) && !device->stream)
		device->stream = gpu_stream_create();
	if (device->stream) {
		gpu_copy(device->stream, into.runs, from, into.size);
		failure = gpu_wait(device->stream);
	}
	if (failure && !device->failing)
		log_warn("cannot copy blocks from GPU %d to RAM: %s", device->ordinal, failure);
	device->failing = failure != NULL;
	pthread_mutex_unlock(&device->downloading);
	return !failure;
}

bool vram_download(struct vram *vram, struct mirror_key key, struct store_span into)
{
	assert(no_shard_is_locked());
	pthread_mutex_lock(&vram->lock);
	struct vram_mirror *mirror = find_kept(vram, key);
	struct vram_use use = mirror ? enter_valid(mirror) : (struct vram_use){0};
	pthread_mutex_unlock(&vram->lock);

	bool copied = mirror && download(mirror->device, use.runs, into);

	vram_end(vram, &use, VRAM_UNTRIED);
	return copied;
}
