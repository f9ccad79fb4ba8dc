/* Starting and stopping a store, and reporting what it holds. */
#include "store/internal.h"

#include <unistd.h>

#define MAX_BUDGET ((uint64_t)1 << 60)
#define LAST_WRITES (SECOND / 2)

static void recover_tenant(void *context, const struct store_owner *owner)
{
	store_tenant_create(context, owner);
}

static bool recover_block(void *context, const struct block_record *record)
{
	struct store *store = context;
	bool has_parent = memcmp(&record->parent, &(struct digest){0}, DIGEST_SIZE) != 0;

	if (shard_of_generation(record->generation) != shard_of_key(&record->name.key))
		return false;

	struct store_shard *shard = shard_for(store, &record->name.key);

	shard_lock(shard);
	struct store_entry *entry = entry_get(store, store->tenants, &record->name);
	if (!entry) {
		shard_unlock(shard);
		return false;
	}
	entry_lock_parent(store, entry);

	bool usable = !entry->generation;

	if (usable) {
		if (has_parent)
			chain_recover(store, entry, &record->parent);
		entry_set_mark(entry, reuse_first(&entry->tenant->reuse, ++store->now));
		entry->tenant->bytes += arena_footprint(record->size);
		entry_commit(store, entry, record, NULL);
		entry->durable = record->durable;
		entry_set_on_disk(store, entry, true);
	}
	entry_unref_and_unlock(store, entry);
	return usable;
}

static bool open_dormant(struct store *store, struct error *error)
{
	struct blockdir_visitor visitor = {.folder = recover_tenant, .context = store};

	if (!store->config.directory || access(store->config.directory, F_OK) != 0)
		return true;
	store->dormant = blockdir_open(store->config.directory, error);
	return store->dormant && blockdir_scan(store->dormant, &visitor, error);
}

static bool open_tiers(struct store *store, struct error *error)
{
	const struct store_config *config = &store->config;
	struct blockdir_visitor visitor = {recover_tenant, recover_block, store};

	if (config->ram_budget > MAX_BUDGET || config->disk_budget > MAX_BUDGET)
		return fail(error, "a tier's budget is over the limit of 1 EiB");
	store->budget[LEVEL_RAM] = config->ram_budget / STORE_PAGE * STORE_PAGE;
	store->budget[LEVEL_DISK] = config->disk_budget;
	store->arena = arena_create(config->ram_budget, error);
	if (!store->arena)
		return false;
	if (!config->disk_budget)
		return open_dormant(store, error);
	store->disk = blockdir_open(config->directory, error);
	return store->disk && blockdir_scan(store->disk, &visitor, error);
}

static void release(struct store *store)
{
	for (size_t i = 0; i < SHARD_COUNT; i++)
		shard_finish(&store->shards[i]);
	for (struct store_tenant *tenant = store->tenants, *next; tenant; tenant = next) {
		next = tenant->next;
		store_tenant_destroy(tenant);
	}
	for (struct file_removal *removal = store->failed_removals, *next; removal;
	     removal = next) {
		next = removal->next;
		free(removal);
	}
	free(store->tenant_set);
	vram_destroy(store->vram);
	slab_finish(&store->slab);
	arena_destroy(store->arena);
	blockdir_close(store->disk);
	blockdir_close(store->dormant);
	sem_destroy(&store->disk_writer_wake);
	pthread_cond_destroy(&store->loader_wake);
	pthread_mutex_destroy(&store->loads_lock);
	pthread_mutex_destroy(&store->table_lock);
	pthread_mutex_destroy(&store->relink_lock);
	pthread_mutex_destroy(&store->keep_lock);
	free(store);
}

static size_t count_loaders(const struct store *store)
{
	return store->disk || store->vram ? LOADER_THREADS : 0;
}

static void start_thread(pthread_t *thread, void *(*run)(void *), struct store *store)
{
	if (pthread_create(thread, NULL, run, store) != 0)
		abort();
}

struct store *store_create(const struct store_config *config, struct error *error)
{
	struct store *store = aligned_alloc(_Alignof(struct store), sizeof(*store));

	if (!store)
		abort();
	memset(store, 0, sizeof(*store));
	store->config = *config;
	store->settle_at = INT64_MAX;
	for (size_t i = 0; i < SHARD_COUNT; i++)
		shard_init(&store->shards[i]);
	pthread_mutex_init(&store->slab.lock, NULL);
	pthread_mutex_init(&store->relink_lock, NULL);
	pthread_mutex_init(&store->keep_lock, NULL);
	pthread_mutex_init(&store->table_lock, NULL);
	pthread_mutex_init(&store->loads_lock, NULL);
	sem_init(&store->disk_writer_wake, 0, 0);
	pthread_cond_init(&store->loader_wake, NULL);
	if (!open_tiers(store, error)) {
		release(store);
		return NULL;
	}
	/* What was found on disk is about to be asked for. */
	arena_expect(store->arena, store->used[LEVEL_DISK]);
	store->vram = vram_create(store, &config->vram_budget, arena_memory(store->arena));
	writeback_init(store);
	start_thread(&store->disk_writer, disk_writer_serve, store);
	for (size_t i = 0; i < count_loaders(store); i++)
		start_thread(&store->loaders[i], loader_serve, store);
	return store;
}

void store_destroy(struct store *store)
{
	if (!store)
		return;
	pthread_mutex_lock(&store->loads_lock);
	store->loaders_closing = true;
	pthread_cond_broadcast(&store->loader_wake);
	pthread_mutex_unlock(&store->loads_lock);
	for (size_t i = 0; i < count_loaders(store); i++)
		pthread_join(store->loaders[i], NULL);
	/* Last, because a read ahead may leave it a file to remove. */
	store->close_by = clock_now() + LAST_WRITES;
	store->closing = true;
	sem_post(&store->disk_writer_wake);
	pthread_join(store->disk_writer, NULL);
	release(store);
}

struct store_usage store_usage(struct store *store)
{
	struct store_usage usage = {
		.ram_bytes = store->used[LEVEL_RAM],
		.disk_bytes = store->used[LEVEL_DISK],
		.ram_evictions = {store->space_evictions[LEVEL_RAM],
	                          store->quota_evictions[LEVEL_RAM]},
		.disk_evictions = {store->space_evictions[LEVEL_DISK],
	                           store->quota_evictions[LEVEL_DISK]},
		.quarantines = store->quarantine_next,
	};

	shard_lock(store->shards);
	for (const struct store_tenant *tenant = store->tenants; tenant; tenant = tenant->next) {
		usage.blocks += tenant->blocks;
		usage.pins += (uint64_t)tenant->pins + tenant->writers;
	}
	shard_unlock(store->shards);
	if (store->vram)
		vram_add_usage(store->vram, &usage);
	return usage;
}

struct store_share store_share(struct store *store, const struct store_owner *owner)
{
	struct store_share share = {0};

	shard_lock(store->shards);
	const struct store_tenant *tenant = tenant_set_find(store->shards->tenant_set, owner);
	if (tenant)
		share = (struct store_share){tenant->bytes, tenant->blocks,
		                             tenant->max_bytes < INT64_MAX ? tenant->max_bytes : 0};
	shard_unlock(store->shards);
	return share;
}

size_t store_dump(struct store *store, uint64_t *cursor, struct store_event *events,
                  size_t capacity)
{
	size_t count = 0;

	while (count < capacity && *cursor != CURSOR_END) {
		struct store_shard *shard = &store->shards[shard_of_generation(*cursor)];

		shard_lock(shard);
		const struct store_entry *entry = shard_advance(shard, cursor);
		if (entry) {
			events[count] = entry_event(entry);
			count += events[count].tier != TIER_NONE;
		}
		shard_unlock(shard);
	}
	return count;
}
