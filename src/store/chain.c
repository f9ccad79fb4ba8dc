/*
 * Links from blocks to their parents. Blocks in a loop would protect each other for ever, and only
 * an entry that already has children can close one. That takes a put out of order, so such links
 * are made one at a time, after a walk up the chain.
 */
#include "store/internal.h"

static bool is_unlinked(const struct store_entry *entry)
{
	return !entry->writers && !entry->generation;
}

/* Under the entry's shard. Counts a child of the parent, which is left locked; or returns NULL. */
static struct store_entry *adopt(struct store *store, const struct store_entry *entry,
                                 const struct digest *key)
{
	struct store_entry *parent =
		entry_get(store, entry->tenant, &(struct block_name){*key, entry->name.layout});

	if (parent) {
		parent->children++;
		entry_unref_unchanged(store, parent);
	}
	return parent;
}

static void disown(struct store *store, struct store_entry *parent)
{
	assert(parent->children > 0);
	parent->children--;
	entry_refresh(store, parent);
}

/* Under no lock; it uses up a reference to `at`. A chain too deep to check counts as a loop. */
static bool leads_to(struct store *store, struct store_entry *at, const struct store_entry *entry)
{
	for (size_t depth = 0; at; depth++) {
		bool found = at == entry || depth == KVY_MAX_CHAIN;

		entry_lock(store, at);

		struct store_entry *next = found ? NULL : at->parent;

		if (next)
			entry_ref(store, next);
		entry_unref_and_unlock(store, at);
		if (found)
			return true;
		at = next;
	}
	return false;
}

/* Every entry on the way has a child, the parent included, so none is linked behind its back. */
static void link_after_walk(struct store *store, struct store_entry *entry,
                            struct store_entry *parent)
{
	struct store_shard *shard = entry_shard(store, entry);

	entry_ref(store, parent);
	shard_unlock(shard);
	lock_before_shards(&store->relink_lock);

	bool loops = leads_to(store, parent, entry);

	shard_lock(shard);
	shard_join(shard, entry_shard(store, parent));
	if (!loops && is_unlinked(entry))
		entry->parent = parent;
	else
		disown(store, parent);
	pthread_mutex_unlock(&store->relink_lock);
}

static void link_to(struct store *store, struct store_entry *entry, const struct digest *key)
{
	shard_join(entry_shard(store, entry), shard_for(store, key));

	struct store_entry *parent = is_unlinked(entry) ? adopt(store, entry, key) : NULL;

	if (parent && entry->children)
		link_after_walk(store, entry, parent);
	else if (parent)
		entry->parent = parent;
}

void chain_add_writer(struct store *store, struct store_entry *entry, const struct digest *parent)
{
	if (parent && is_unlinked(entry))
		link_to(store, entry, parent);
	entry->writers++;
	entry_lock_parent(store, entry);
	entry_update(store, entry);
}

/*
 * The check walks only the part of a chain that has been found so far, and only where two parts
 * meet: n log n steps in all for a listing in hash order.
 */
void chain_recover(struct store *store, struct store_entry *entry, const struct digest *key)
{
	shard_join(entry_shard(store, entry), shard_for(store, key));

	struct store_entry *parent = adopt(store, entry, key);
	const struct store_entry *at = entry->children ? parent : NULL;

	while (at && at != entry)
		at = at->parent;
	if (parent && !at) {
		entry->parent = parent;
		return;
	}
	if (parent)
		disown(store, parent);
	entry->parent = slab_take(&store->slab, &shard_for(store, key)->spare_entries);
	*entry->parent = (struct store_entry){.tenant = entry->tenant,
	                                      .name = {*key, entry->name.layout},
	                                      .stand_in = true,
	                                      .children = 1};
	tenant_ref(entry->tenant);
}
