#include "worker/warm/holdings.h"
#include "base/message.h"
#include "model/warm_room.h"
#include "store/listing.h"
#include "worker/copies/chain_set.h"

struct warm_holding {
	Kvy__WarmPrefix *prefix;
	struct store_owner owner;
	struct block_name *leaves; /* of all its layouts */
	size_t leaf_count;
	struct store_keep *keep; /* NULL unless it is protected */
	bool is_held;
	struct warm_losses losses;
};

struct warm_holdings {
	struct worker_directory *directory;
	const struct node_tenants *tenants;
	struct store *store;

	Kvy__WarmTable *table; /* NULL before the first */
	kvy_time received;
	struct warm_holding *items; /* one for each of its prefixes */
	Kvy__WarmReport report;
};

static size_t count_items(const struct warm_holdings *holdings)
{
	return holdings->table ? holdings->table->n_prefixes : 0;
}

static bool is_well_formed(const Kvy__WarmPrefix *prefix)
{
	for (size_t i = 0; i < prefix->n_chains; i++) {
		const Kvy__WarmChains *chains = prefix->chains[i];

		if (chains->layout.len != DIGEST_SIZE || chains->leaves.len == 0 ||
		    chains->leaves.len % DIGEST_SIZE != 0 ||
		    chains->n_marks != chains->n_mark_hints)
			return false;
	}
	return prefix->n_chains > 0 && prefix->tenant_id.len == TENANT_ID_SIZE;
}

static struct chain_ends ends_of(const Kvy__WarmPrefix *prefix, size_t index)
{
	const Kvy__WarmChains *chains = prefix->chains[index];
	struct chain_ends ends = {.owner.epoch = prefix->epoch,
	                          .keys = (const struct digest *)chains->leaves.data,
	                          .count = chains->leaves.len / DIGEST_SIZE};

	memcpy(ends.owner.tenant_id, prefix->tenant_id.data, TENANT_ID_SIZE);
	memcpy(ends.layout.bytes, chains->layout.data, DIGEST_SIZE);
	return ends;
}

static struct warm_holding holding_of(Kvy__WarmPrefix *prefix)
{
	struct warm_holding item = {prefix, .owner = ends_of(prefix, 0).owner};

	for (size_t i = 0; i < prefix->n_chains; i++) {
		const struct chain_ends ends = ends_of(prefix, i);

		item.leaves = xreallocarray(item.leaves, item.leaf_count + ends.count,
		                            sizeof(*item.leaves));
		for (size_t j = 0; j < ends.count; j++)
			item.leaves[item.leaf_count++] =
				(struct block_name){ends.keys[j], ends.layout};
	}
	return item;
}

/* NULL unless the store has them whole. */
static Kvy__ChainSet *build_chains(const struct warm_holdings *holdings,
                                   const Kvy__WarmPrefix *prefix, size_t index)
{
	const struct chain_ends ends = ends_of(prefix, index);
	size_t whole;
	Kvy__ChainSet *chains = chain_set_build(
		holdings->store, block_events_index(holdings->directory->events), &ends, &whole);

	if (whole == ends.count)
		return chains;
	message_free(chains);
	return NULL;
}

/* The record has them, since a worker that restarts keeps its blocks and forgets their hashes. */
static void announce_marks(struct warm_holdings *holdings, const Kvy__WarmChains *recorded,
                           const Kvy__ChainSet *built)
{
	Kvy__ChainSet chains = *built;
	bool *held = xcalloc(chains_count(built), sizeof(*held));

	chains.marks = xcalloc(recorded->n_marks + 1, sizeof(*chains.marks));
	chains.mark_blocks = xcalloc(recorded->n_marks + 1, sizeof(*chains.mark_blocks));
	chains.n_marks = 0;
	for (uint32_t block = 0; block < chains_count(built); block++) {
		uint64_t hint = block_hint(built->tenant_id.data, chains_key(built, block));

		for (size_t i = 0; i < recorded->n_marks && chains.n_marks < recorded->n_marks;
		     i++) {
			if (recorded->mark_hints[i] != hint)
				continue;
			chains.marks[chains.n_marks] = recorded->marks[i];
			chains.mark_blocks[chains.n_marks++] = block;
		}
	}
	chains.n_mark_blocks = chains.n_marks;
	block_events_flush(holdings->directory->events);
	chain_set_adopt(holdings->store, block_events_index(holdings->directory->events), &chains,
	                held);
	block_events_flush(holdings->directory->events);
	free(chains.mark_blocks);
	free(chains.marks);
	free(held);
}

/* False unless it is whole. */
static bool announce(struct warm_holdings *holdings, const Kvy__WarmPrefix *prefix)
{
	for (size_t i = 0; i < prefix->n_chains; i++) {
		Kvy__ChainSet *chains = build_chains(holdings, prefix, i);

		if (!chains)
			return false;
		announce_marks(holdings, prefix->chains[i], chains);
		message_free(chains);
	}
	return true;
}

static bool has_leaves(const struct warm_holdings *holdings, const struct warm_holding *item)
{
	for (size_t i = 0; i < item->leaf_count; i++)
		if (store_peek(holdings->store, &item->owner, &item->leaves[i]) == TIER_NONE)
			return false;
	return true;
}

/* Eviction takes a chain from its end, so the leaves stand for one that has been seen whole. */
static void check_item(struct warm_holdings *holdings, struct warm_holding *item, bool protects)
{
	if (item->keep && (!protects || !store_keep_is_whole(holdings->store, item->keep))) {
		if (protects)
			warm_note_loss(&item->losses, clock_now());
		store_unkeep(holdings->store, item->keep);
		item->keep = NULL;
		item->is_held = false;
	}
	item->is_held =
		has_leaves(holdings, item) && (item->is_held || announce(holdings, item->prefix));
	if (!protects || !item->is_held || item->keep)
		return;
	item->keep = store_keep(holdings->store, &item->owner, item->leaves, item->leaf_count);
	item->is_held = item->keep != NULL;
}

static int compare_ids(const void *a, const void *b)
{
	uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

	return (first > second) - (first < second);
}

static void sort_ids(uint64_t *ids, size_t count)
{
	if (count > 0)
		qsort(ids, count, sizeof(*ids), compare_ids);
}

/* Frontends remove a record when it expires. This is for when there are none that can. */
static bool is_kept(const struct warm_holdings *holdings, const Kvy__WarmPrefix *prefix)
{
	return prefix->kept && (clock_now() - holdings->received) / SECOND <
	                               prefix->expires - holdings->table->time;
}

void warm_holdings_read_metrics(const struct warm_holdings *holdings, struct samples *samples)
{
	const Kvy__WarmReport *report = &holdings->report;
	size_t others = report->n_missing + report->n_over_share + report->n_over_quota;
	const struct {
		const char *state;
		size_t count;
	} counts[] = {{"warm", count_items(holdings) - others},
	              {"waiting", report->n_missing},
	              {"no_room", report->n_over_share},
	              {"over_quota", report->n_over_quota}};

	for (size_t i = 0; count_items(holdings) > 0 && i < COUNT_OF(counts); i++)
		samples_set(samples, METRIC_warm_prefixes, LABELS(counts[i].state),
		            (double)counts[i].count);
}

Kvy__WarmReport *warm_holdings_check(struct warm_holdings *holdings)
{
	Kvy__WarmReport *report = &holdings->report;
	struct warm_room room = {0};

	report->n_held = report->n_missing = report->n_over_share = report->n_over_quota = 0;
	if (!holdings->table)
		return report;
	room.capacity = store_capacity(holdings->store);
	for (size_t i = 0; i < count_items(holdings); i++) {
		struct warm_holding *item = &holdings->items[i];
		const Kvy__WarmPrefix *prefix = item->prefix;
		const Kvy__Tenant *tenant = node_tenants_find(holdings->tenants, prefix->tenant_id);
		bool kept = tenant && is_kept(holdings, prefix);
		enum warm_fit fit = warm_room_take(&room, prefix, tenant, kept);

		check_item(holdings, item, kept && fit == WARM_FITS);
		if (fit == WARM_FITS && !item->is_held && clock_now() < item->losses.retry_at)
			fit = WARM_EXCEEDS_SHARE;
		if (item->is_held)
			report->held[report->n_held++] = prefix->id;
		if (fit == WARM_EXCEEDS_SHARE)
			report->over_share[report->n_over_share++] = prefix->id;
		else if (fit == WARM_EXCEEDS_QUOTA)
			report->over_quota[report->n_over_quota++] = prefix->id;
		else if (!item->is_held)
			report->missing[report->n_missing++] = prefix->id;
	}
	warm_room_finish(&room);
	sort_ids(report->held, report->n_held);
	sort_ids(report->missing, report->n_missing);
	sort_ids(report->over_share, report->n_over_share);
	sort_ids(report->over_quota, report->n_over_quota);
	return report;
}

static void release(struct warm_holdings *holdings)
{
	for (size_t i = 0; i < count_items(holdings); i++) {
		store_unkeep(holdings->store, holdings->items[i].keep);
		free(holdings->items[i].leaves);
	}
	free(holdings->items);
	free(holdings->report.held); /* with the other lists */
	message_free(holdings->table);
}

/* So that a change to one prefix costs no walk along all the others. */
static void take_over(struct warm_holding *item, struct warm_holdings *earlier)
{
	for (size_t i = 0; i < count_items(earlier); i++) {
		struct warm_holding *old = &earlier->items[i];

		if (old->prefix->id != item->prefix->id ||
		    !messages_equal(old->prefix, item->prefix))
			continue;
		item->keep = old->keep;
		item->is_held = old->is_held;
		item->losses = old->losses;
		old->keep = NULL;
		return;
	}
}

/* The new table protects its blocks before the old one lets go of them. */
static void replace_table(struct warm_holdings *holdings, Kvy__WarmTable *table)
{
	struct warm_holdings earlier = *holdings;
	size_t count = table->n_prefixes;
	uint64_t *ids = xcalloc(4 * count + 1, sizeof(*ids));

	holdings->table = table;
	holdings->received = clock_now();
	holdings->items = xcalloc(count + 1, sizeof(*holdings->items));
	for (size_t i = 0; i < count; i++) {
		holdings->items[i] = holding_of(table->prefixes[i]);
		take_over(&holdings->items[i], &earlier);
	}
	holdings->report.digest = table->digest;
	holdings->report.held = ids;
	holdings->report.missing = ids + count;
	holdings->report.over_share = ids + 2 * count;
	holdings->report.over_quota = ids + 3 * count;
	warm_holdings_check(holdings);
	release(&earlier);
}

bool warm_holdings_take_table(struct warm_holdings *holdings, const void *data, size_t size)
{
	Kvy__WarmTable *table = message_unpack(&kvy__warm_table__descriptor, data, size);
	bool is_valid = table != NULL;

	for (size_t i = 0; is_valid && i < table->n_prefixes; i++)
		is_valid = is_well_formed(table->prefixes[i]);
	if (is_valid && table->revision >= (holdings->table ? holdings->table->revision : 1))
		replace_table(holdings, table);
	else
		message_free(table);
	return is_valid;
}

static void doubt(struct warm_holdings *holdings, uint64_t id)
{
	for (size_t i = 0; i < count_items(holdings); i++)
		holdings->items[i].is_held &= holdings->items[i].prefix->id != id;
}

void warm_holdings_send_chains(struct warm_holdings *holdings, struct stream *stream,
                               const void *data, size_t size)
{
	Kvy__WarmPrefix *prefix = message_unpack(&kvy__warm_prefix__descriptor, data, size);
	Kvy__ChainSets reply = KVY__CHAIN_SETS__INIT;

	if (!prefix || !is_well_formed(prefix)) {
		stream_end(stream, "the prefix is malformed");
		message_free(prefix);
		return;
	}
	reply.sets = xcalloc(prefix->n_chains, sizeof(*reply.sets));
	while (reply.n_sets < prefix->n_chains &&
	       (reply.sets[reply.n_sets] = build_chains(holdings, prefix, reply.n_sets)))
		reply.n_sets++;
	if (reply.n_sets == prefix->n_chains)
		stream_send_message(stream, &reply);
	else
		doubt(holdings, prefix->id);
	stream_end(stream, reply.n_sets == prefix->n_chains ? NULL : "it has lost the prefix");
	for (size_t i = 0; i < reply.n_sets; i++)
		message_free(reply.sets[i]);
	free(reply.sets);
	message_free(prefix);
}

struct warm_holdings *warm_holdings_create(struct worker_directory *directory,
                                           const struct node_tenants *tenants)
{
	struct warm_holdings *holdings = xmalloc(sizeof(*holdings));

	*holdings =
		(struct warm_holdings){directory, tenants, block_service_store(directory->blocks),
	                               .report = KVY__WARM_REPORT__INIT};
	return holdings;
}

void warm_holdings_destroy(struct warm_holdings *holdings)
{
	if (holdings)
		release(holdings);
	free(holdings);
}
