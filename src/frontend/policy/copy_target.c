#include "frontend/policy/copy_target.h"
#include "base/words.h"
#include "frontend/policy/access.h"
#include "frontend/state/replica_set.h"
#include "frontend/state/roles.h"
#include "model/chains.h"

#include <string.h>
#include <sys/param.h>

/* A shared opening alone must not draw every conversation to one peer. */
#define HOLDING_GRADES 4

enum preference {
	PREFER_NO_FAILURES,
	PREFER_FIT,
	PREFER_REPLICA,
	PREFER_LABELS,
	PREFER_PORT,
	PREFER_HOLDING,
	PREFER_ROOM,
	PREFERENCES
};

struct target_search {
	const struct cluster *cluster;
	const struct copy_question *question;
	const Kvy__ChainSet *chains;
	size_t count;
	bool *has; /* for each block, of the node that was looked at last */
	bool serves[MAX_NODES];
};

static void look_at(struct target_search *search, const struct node *node)
{
	for (size_t i = 0; i < search->count; i++) {
		uint32_t parent = search->chains->parents[i];

		search->has[i] = (!parent || search->has[parent - 1]) &&
		                 directory_tier(search->cluster->directory, node->number,
		                                &search->question->blocks, i);
	}
}

static bool is_peer(const struct target_search *search, const struct node *node)
{
	return node != search->question->source && node_is_active(node);
}

/* Returns the cost of the blocks to send: those that no peer holds, and all before them. */
static uint64_t find_wanted(struct target_search *search, struct copy_choice *choice)
{
	uint64_t cost = 0;

	NODES_EACH (node, search->cluster) {
		if (!is_peer(search, node) || !access_allows_node(search->question->tenant, node))
			continue;
		look_at(search, node);
		for (size_t i = 0; i < search->count; i++)
			choice->held[i] |= search->has[i];
	}
	for (size_t i = search->count; i-- > 0;) {
		uint32_t parent = search->chains->parents[i];

		choice->sent[i] |= !choice->held[i];
		if (!choice->sent[i])
			continue;
		cost += chains_cost(search->chains->sizes[i]);
		if (parent)
			choice->sent[parent - 1] = true;
	}
	return cost;
}

static uint32_t layout_of(const Kvy__Replica *replica)
{
	return replica->load ? replica->load->layout : 0;
}

/* A block does not tell its model, so any of the source's will do. */
static void find_replicas(struct target_search *search)
{
	const Kvy__Heartbeat *source = search->question->source->heartbeat;

	for (size_t i = 0; i < source->n_replicas; i++) {
		const Kvy__Model *model =
			cluster_model(search->cluster, source->replicas[i]->model);

		ENDPOINTS_EACH (endpoint, search->cluster, source->replicas[i]->spec_digest)
			search->serves[endpoint->node->number] |=
				endpoint->ready && endpoint->replica &&
				layout_of(endpoint->replica) == layout_of(source->replicas[i]) &&
				!(model && node_only_prefills(endpoint->node, model));
	}
}

size_t count_shared_labels(const struct node *source, const struct node *node)
{
	const Kvy__Node *ours = node_member(source), *theirs = node_member(node);
	size_t count = 0;

	for (size_t i = 0; ours && theirs && i < ours->n_labels; i++)
		count += words_contain(theirs->labels, theirs->n_labels, ours->labels[i]);
	return count;
}

/* A full store takes half of its size, or the later and lesser chains would push out the first. */
static Kvy__Receiver receiver_of(const Kvy__Offer *offer, const struct node *node)
{
	const Kvy__Heartbeat *heartbeat = node->heartbeat;
	uint64_t size = heartbeat->store_bytes;
	uint64_t used = MIN(MAX(heartbeat->ram_bytes, heartbeat->disk_bytes), size);
	Kvy__Receiver receiver = KVY__RECEIVER__INIT;

	receiver.node = (char *)node->name;
	receiver.room = offer->reason == KVY__COPY_ORDER__REASON__SECOND_COPY
	                        ? heartbeat->second_copy_room
	                        : MAX(size - used, size / 2);
	for (size_t i = 0; i < offer->n_receivers; i++) {
		if (strcmp(offer->receivers[i]->node, node->name) != 0)
			continue;
		receiver.room = MIN(receiver.room, offer->receivers[i]->room);
		receiver.failures = offer->receivers[i]->failures;
	}
	return receiver;
}

static uint64_t tenant_room_on(const struct copy_question *question, const struct node *node)
{
	const Kvy__Offer *offer = question->offer;
	uint64_t room = chains_tenant_room(question->tenant->max_bytes);

	if (!question->tenant->max_bytes)
		return room;
	char *name = xformat(TENANT_RECEIVER_FORMAT, node->name, question->tenant->name);

	for (size_t i = 0; i < offer->n_receivers; i++)
		if (strcmp(offer->receivers[i]->node, name) == 0)
			room = MIN(room, offer->receivers[i]->room);
	free(name);
	return room;
}

/* What the node that was looked at lacks of the blocks to send, up to the first that won't fit. */
struct copy_fit {
	uint64_t lacking, cost;
	size_t end;
	bool helps; /* some block before the end is held by no peer */
};

static struct copy_fit fit_into(const struct target_search *search,
                                const struct copy_choice *choice, uint64_t room)
{
	struct copy_fit fit = {0};

	for (size_t i = 0; i < search->count; i++) {
		if (choice->sent[i] && !search->has[i])
			fit.lacking += chains_cost(search->chains->sizes[i]);
		if (fit.lacking > room)
			continue;
		fit.cost = fit.lacking;
		fit.end = i + 1;
		fit.helps |= !choice->held[i];
	}
	return fit;
}

static bool is_preferred(const uint64_t *ours, const uint64_t *theirs)
{
	for (size_t i = 0; i < PREFERENCES; i++)
		if (ours[i] != theirs[i])
			return ours[i] > theirs[i];
	return false;
}

static void decline(struct copy_choice *choice, const char *why)
{
	choice->outcome = KVY__OFFER_RESULT__OUTCOME__DECLINED;
	choice->shortfall = why;
}

static void find_target(struct target_search *search, struct copy_choice *choice, uint64_t cost)
{
	const struct copy_question *question = search->question;
	uint64_t best[PREFERENCES] = {0};
	size_t takers = 0, working = 0, open = 0, allowed = 0, end = 0;

	NODES_EACH (node, search->cluster) {
		if (!is_peer(search, node) || !node->heartbeat->store_bytes)
			continue;
		const Kvy__Receiver receiver = receiver_of(question->offer, node);
		bool works = receiver.failures < MAX_COPY_FAILURES;
		bool is_open = works && receiver.room >= chains_cost(0);
		bool is_allowed = access_allows_node(question->tenant, node);

		takers++;
		working += works;
		open += is_open;
		allowed += is_allowed;
		if (!is_open || !is_allowed)
			continue;
		look_at(search, node);
		uint64_t room = MIN(receiver.room, tenant_room_on(question, node));
		const struct copy_fit fit = fit_into(search, choice, room);
		const uint64_t rank[PREFERENCES] = {
			[PREFER_NO_FAILURES] = MAX_COPY_FAILURES - receiver.failures,
			[PREFER_FIT] = fit.end,
			[PREFER_REPLICA] = search->serves[node->number],
			[PREFER_LABELS] = count_shared_labels(question->source, node),
			[PREFER_PORT] = *node->heartbeat->data_url != '\0',
			[PREFER_HOLDING] = (cost - fit.lacking) * HOLDING_GRADES / cost,
			[PREFER_ROOM] = receiver.room,
		};
		if (!fit.helps || !is_preferred(rank, best))
			continue;
		memcpy(best, rank, sizeof(best));
		choice->target = node;
		choice->receiver = receiver;
		choice->cost = fit.cost;
		end = fit.end;
	}
	memset(choice->sent + end, 0, search->count - end);
	if (!takers)
		decline(choice, "no other node can take them");
	else if (!working)
		decline(choice, ""); /* the worker has heard why each failed */
	else if (!allowed)
		decline(choice, "their tenant's selector allows no other node");
	else if (end < search->count)
		decline(choice, open && question->tenant->max_bytes
		                        ? "the other nodes have no room left for their tenant"
		                        : "the other nodes have no room left");
	if (!open)
		choice->outcome = KVY__OFFER_RESULT__OUTCOME__NO_PEER;
}

struct copy_choice copy_target_choose(const struct cluster *cluster,
                                      const struct copy_question *question)
{
	size_t count = chains_count(question->offer->chains);
	struct target_search search = {cluster, question, question->offer->chains, count,
	                               .has = xcalloc(count, sizeof(bool))};
	struct copy_choice choice = {.held = xcalloc(count, sizeof(bool)),
	                             .sent = xcalloc(count, sizeof(bool)),
	                             .outcome = KVY__OFFER_RESULT__OUTCOME__SETTLED,
	                             .shortfall = ""};
	uint64_t cost = find_wanted(&search, &choice);

	if (cost > 0) {
		find_replicas(&search);
		find_target(&search, &choice, cost);
	}
	free(search.has);
	return choice;
}

void copy_choice_finish(struct copy_choice *choice)
{
	free(choice->held);
	free(choice->sent);
}
