#include "worker/copies/copy_plan.h"
#include "model/chains.h"

#include <string.h>
#include <sys/param.h>

#define LISTING_PAGE 1024
#define USUAL_BATCHES 64 /* enough to spread a store over its peers */
#define MAX_BATCH_BYTES (256 * MIB)
#define MAX_BATCH_BLOCKS 1024

struct batch_draft {
	struct copy_batch batch;
	uint64_t cost;
	struct batch_draft *overflow; /* takes the branches of its chains, once it is full */
};

struct plan_block {
	const struct block_listing *listing;
	struct plan_block *parent;
	struct plan_block *heir;   /* the child that was used last */
	struct batch_draft **open; /* takes the new chains of its owner and layout */
	struct batch_draft *draft; /* that has it */
	bool taken;
};

struct copy_planner {
	struct batch_draft **drafts;
	size_t count;
	uint64_t batch_cost, cost;
	struct plan_block **chain;
};

static int compare_groups(const struct block_listing *a, const struct block_listing *b)
{
	int order = memcmp(&a->owner, &b->owner, sizeof(a->owner));

	return order ? order : memcmp(&a->name.layout, &b->name.layout, DIGEST_SIZE);
}

static int compare_names(const void *first, const void *second)
{
	const struct block_listing *a = first, *b = second;
	int order = compare_groups(a, b);

	return order ? order : memcmp(&a->name.key, &b->name.key, DIGEST_SIZE);
}

/* The reverse of eviction's order. */
static int compare_worths(const void *first, const void *second)
{
	const struct block_listing *a = first, *b = second;

	if (a->worth != b->worth)
		return a->worth > b->worth ? -1 : 1;
	if (a->age != b->age)
		return a->age < b->age ? -1 : 1;
	return compare_names(a, b);
}

static int compare_plan_blocks(const void *first, const void *second)
{
	const struct plan_block *const *a = first, *const *b = second;

	return compare_worths((*a)->listing, (*b)->listing);
}

static bool is_better_heir(const struct block_listing *child, const struct plan_block *heir)
{
	if (!heir || child->age != heir->listing->age)
		return !heir || child->age < heir->listing->age;
	return child->has_children;
}

/* listings is in the order of names. open has a place for each. */
static void link_blocks(struct plan_block *blocks, const struct block_listing *listings,
                        size_t count, struct batch_draft **open)
{
	for (size_t i = 0; i < count; i++) {
		bool continues_group = i > 0 && compare_groups(&listings[i - 1], &listings[i]) == 0;

		blocks[i].listing = &listings[i];
		blocks[i].open = continues_group ? blocks[i - 1].open : &open[i];
	}
	for (size_t i = 0; i < count; i++) {
		struct block_listing wanted = listings[i];

		wanted.name.key = wanted.parent;
		const struct block_listing *found =
			wanted.has_parent
				? bsearch(&wanted, listings, count, sizeof(wanted), compare_names)
				: NULL;
		if (!found)
			continue;
		struct plan_block *parent = blocks[i].parent = &blocks[found - listings];
		if (is_better_heir(&listings[i], parent->heir))
			parent->heir = &blocks[i];
	}
}

/* Takes what is left of the chain through a block, and returns its length. */
static size_t take_chain(struct plan_block *block, struct plan_block **chain)
{
	size_t count = 0;

	for (struct plan_block *at = block; at && !at->taken; at = at->parent) {
		at->taken = true;
		chain[count++] = at;
	}
	for (size_t i = 0; i < count / 2; i++) {
		struct plan_block *other = chain[count - 1 - i];

		chain[count - 1 - i] = chain[i];
		chain[i] = other;
	}
	for (struct plan_block *at = block->heir; at && !at->taken; at = at->heir) {
		at->taken = true;
		chain[count++] = at;
	}
	return count;
}

static bool has_room(const struct copy_planner *planner, const struct batch_draft *draft,
                     size_t blocks, uint64_t cost)
{
	return draft && draft->batch.count + blocks <= MAX_BATCH_BLOCKS &&
	       draft->cost + cost <= planner->batch_cost;
}

static struct batch_draft *draft_for(struct copy_planner *planner, const struct plan_block *first,
                                     size_t blocks, uint64_t cost)
{
	struct batch_draft *stem = first->parent ? first->parent->draft : NULL;
	struct batch_draft **open = stem ? &stem->overflow : first->open;

	if (has_room(planner, stem, blocks, cost))
		return stem;
	if (has_room(planner, *open, blocks, cost))
		return *open;
	*open = xcalloc(1, sizeof(**open));
	(*open)->batch.owner = first->listing->owner;
	(*open)->batch.layout = first->listing->name.layout;
	return planner->drafts[planner->count++] = *open;
}

static void add_chain(struct copy_planner *planner, struct plan_block *block)
{
	struct plan_block **chain = planner->chain;
	size_t length = take_chain(block, chain);
	uint64_t cost = 0;

	for (size_t i = 0; i < length; i++)
		cost += chains_cost(chain[i]->listing->size);
	struct batch_draft *draft = draft_for(planner, chain[0], length, cost);
	struct copy_batch *batch = &draft->batch;

	batch->keys = xreallocarray(batch->keys, batch->count + length, sizeof(*batch->keys));
	for (size_t i = 0; i < length; i++) {
		batch->keys[batch->count++] = chain[i]->listing->name.key;
		chain[i]->draft = draft;
	}
	draft->cost += cost;
	planner->cost += cost;
}

struct copy_plan copy_plan_make(struct block_listing *listings, size_t count,
                                const struct copy_survey *survey)
{
	struct copy_plan plan = {.blocks = count};

	if (count == 0)
		return plan;
	struct plan_block *blocks = xcalloc(count, sizeof(*blocks));
	struct plan_block **ranked = xcalloc(count, sizeof(*ranked));
	struct batch_draft **open = xcalloc(count, sizeof(*open));
	struct copy_planner planner = {.drafts = xcalloc(count, sizeof(*planner.drafts)),
	                               .chain = xcalloc(count, sizeof(*planner.chain))};
	uint64_t cost = 0;

	qsort(listings, count, sizeof(*listings), compare_names);
	link_blocks(blocks, listings, count, open);
	for (size_t i = 0; i < count; i++) {
		ranked[i] = &blocks[i];
		plan.bytes += listings[i].size;
		cost += chains_cost(listings[i].size);
	}
	qsort(ranked, count, sizeof(*ranked), compare_plan_blocks);
	planner.batch_cost =
		MIN(MAX(cost / USUAL_BATCHES, survey->min_batch_bytes), MAX_BATCH_BYTES);
	for (size_t i = 0; i < count && planner.cost < survey->max_bytes; i++)
		if (!ranked[i]->taken)
			add_chain(&planner, ranked[i]);

	plan.batches = xcalloc(planner.count + 1, sizeof(*plan.batches));
	for (; plan.count < planner.count; plan.count++) {
		plan.batches[plan.count] = planner.drafts[plan.count]->batch;
		free(planner.drafts[plan.count]);
	}
	free(planner.chain);
	free(planner.drafts);
	free(open);
	free(ranked);
	free(blocks);
	return plan;
}

struct copy_plan copy_plan_survey(struct store *store, const struct copy_survey *survey)
{
	struct block_listing *listings = NULL;
	size_t count = 0, capacity = 0, listed;
	uint64_t cursor = 0, blocks = 0, bytes = 0;

	do {
		if (count + LISTING_PAGE > COPY_PLAN_MAX_BLOCKS) {
			qsort(listings, count, sizeof(*listings), compare_worths);
			count = COPY_PLAN_MAX_BLOCKS / 2;
		}
		if (count + LISTING_PAGE > capacity) {
			capacity = MAX(2 * capacity, LISTING_PAGE);
			listings = xreallocarray(listings, capacity, sizeof(*listings));
		}
		const struct block_listing *page = listings + count;

		listed = store_list(store, survey->min_hits, &cursor, listings + count,
		                    LISTING_PAGE);
		for (size_t i = 0; i < listed; i++) {
			if (survey->skipped_layout &&
			    memcmp(&page[i].name.layout, survey->skipped_layout, DIGEST_SIZE) == 0)
				continue;
			blocks++;
			bytes += page[i].size;
			memmove(&listings[count++], &page[i], sizeof(*page));
		}
	} while (listed > 0);
	struct copy_plan plan = copy_plan_make(listings, count, survey);
	plan.blocks = blocks;
	plan.bytes = bytes;
	free(listings);
	return plan;
}

void copy_plan_finish(struct copy_plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		free(plan->batches[i].keys);
	free(plan->batches);
	*plan = (struct copy_plan){0};
}
