#include "frontend/control/chunk_tracker.h"
#include "base/message.h"

/* A worker that so many have failed probably reaches no peer at all. */
#define MAX_AVOIDED 16

struct chunk_tracker {
	const struct node *node;
	uint64_t transfer;
	uint64_t frontier; /* a worker asks in order, so it has or is getting every earlier chunk */
	UT_hash_handle hh;
};

bool fetch_avoids(const Kvy__Fetch *fetch, const char *url)
{
	for (size_t i = 0; i < fetch->n_avoid; i++)
		if (strcmp(fetch->avoid[i], url) == 0)
			return true;
	return false;
}

static const Kvy__Holding *holding_of(const struct node *node, const Kvy__Fetch *fetch)
{
	const Kvy__Stock *stock = node->heartbeat->stock;

	if (!stock || stock->key.len != DIGEST_SIZE)
		return NULL;
	for (size_t i = 0; i < stock->n_holdings; i++)
		if (bytes_equal(stock->holdings[i]->revision, fetch->revision))
			return stock->holdings[i];
	return NULL;
}

static struct chunk_tracker *find_member(struct chunk_tracker *tracker, const struct node *node)
{
	struct chunk_tracker *member;

	HASH_FIND_PTR(tracker, &node, member);
	return member;
}

/* False when the node had already passed that chunk. */
static bool advance(struct chunk_tracker **tracker, const struct node *node,
                    const Kvy__Fetch *fetch)
{
	const Kvy__Holding *holding = holding_of(node, fetch);
	struct chunk_tracker *member = find_member(*tracker, node);

	if (!holding)
		return true;
	if (!member) {
		member = xcalloc(1, sizeof(*member));
		member->node = node;
		HASH_ADD_PTR(*tracker, node, member);
	}
	if (member->transfer == holding->transfer && fetch->chunk < member->frontier)
		return false;
	member->transfer = holding->transfer;
	member->frontier = fetch->chunk + 1;
	return true;
}

static bool is_ahead(struct chunk_tracker *tracker, const struct node *node,
                     const Kvy__Holding *holding, uint64_t chunk)
{
	const struct chunk_tracker *member = find_member(tracker, node);

	return member && member->transfer == holding->transfer && chunk < member->frontier;
}

const struct node *chunk_tracker_refer(struct chunk_tracker **tracker,
                                       const struct cluster *cluster, const struct node *asker,
                                       const Kvy__Fetch *fetch)
{
	/* On a second try, a peer that seems ahead may itself be waiting for the asker. */
	bool first_try = advance(tracker, asker, fetch);
	const struct node *chosen = NULL;
	uint64_t candidates = 0;

	if (fetch->n_avoid > MAX_AVOIDED)
		return NULL;
	NODES_EACH (node, cluster) {
		const Kvy__Holding *holding = holding_of(node, fetch);

		if (node == asker || !node->online || !holding ||
		    fetch_avoids(fetch, node->heartbeat->data_url))
			continue;
		if ((holding->whole ||
		     (first_try && is_ahead(*tracker, node, holding, fetch->chunk))) &&
		    (uint64_t)random() % ++candidates == 0)
			chosen = node;
	}
	return chosen;
}

void chunk_tracker_free(struct chunk_tracker *tracker)
{
	struct chunk_tracker *member, *next;

	TABLE_DRAIN (tracker, member, next)
		free(member);
}
