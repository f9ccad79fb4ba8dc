#include "frontend/control/offers.h"
#include "base/message.h"
#include "block/identity.h"
#include "frontend/control/copy_call.h"
#include "frontend/policy/access.h"
#include "frontend/policy/copy_target.h"
#include "model/chains.h"

#include <sys/param.h>

#define MAX_OFFERS 1024 /* under way; second copies may take half */
#define MAX_OFFER_RECEIVERS 1024
/* Choosing for second copies gets a twentieth of the loop, after a burst of this long. */
#define CHOICE_REST 20
#define CHOICE_BURST (100 * MILLISECOND)

struct served_offer {
	struct control *control;
	struct stream *stream;
	size_t count;
	struct copy_choice choice;
	struct copy_call *call;
};

static void destroy(struct served_offer *served)
{
	copy_call_cancel(served->call);
	copy_choice_finish(&served->choice);
	served->control->offers--;
	free(served);
}

static void answer(struct served_offer *served, Kvy__OfferResult *result)
{
	result->held = (ProtobufCBinaryData){served->count, (uint8_t *)served->choice.held};
	stream_send_message(served->stream, result);
	stream_end(served->stream, NULL);
	destroy(served);
}

static void on_copied(void *context, const Kvy__CopyResult *copied)
{
	struct served_offer *served = context;
	struct copy_choice *choice = &served->choice;
	Kvy__Receiver *receiver = &choice->receiver;
	Kvy__OfferResult result = KVY__OFFER_RESULT__INIT;
	struct error error;

	served->call = NULL;
	for (size_t i = 0, at = 0; i < served->count; i++)
		if (choice->sent[i])
			choice->held[i] |= copied->held.data[at++] != 0;
	receiver->room -= MIN(receiver->room, copied->interrupted ? copied->bytes : choice->cost);
	receiver->failures = copied->interrupted ? receiver->failures + 1 : 0;
	error_format(&error, "node %s stopped copying: %.200s", receiver->node, copied->error);
	result.outcome =
		copied->interrupted ? KVY__OFFER_RESULT__OUTCOME__INTERRUPTED : choice->outcome;
	result.receiver = receiver;
	result.bytes = copied->bytes;
	result.error = *copied->error ? error.message : (char *)choice->shortfall;
	answer(served, &result);
}

static void on_withdrawn(void *served, UNUSED enum stream_result result, UNUSED const char *error)
{
	destroy(served);
}

static bool order_copy(struct served_offer *served, const struct node *source,
                       const Kvy__Offer *offer, struct error *error)
{
	Kvy__ChainSet *chains = chains_select(offer->chains, served->choice.sent);
	const struct copy_request request = {
		.chains = chains,
		.source = source,
		.target = served->choice.target,
		.reason = offer->reason,
		.timeout = MIN(duration_of_ms(offer->timeout_ms), HOUR),
		.done = on_copied,
		.context = served,
	};

	served->call = copy_call_start(served->control, &request, error);
	message_free(chains);
	return served->call != NULL;
}

static struct copy_choice choose(const struct cluster *cluster, const struct node *source,
                                 const Kvy__Tenant *tenant, const Kvy__Offer *offer)
{
	const Kvy__ChainSet *chains = offer->chains;
	uint64_t *hints = xreallocarray(NULL, chains_count(chains), sizeof(*hints));
	const struct copy_question question = {
		offer,
		source,
		tenant,
		{hints, chains_count(chains), block_layout_tag(chains_layout(chains))}};

	for (size_t i = 0; i < chains_count(chains); i++)
		hints[i] = block_hint(chains->tenant_id.data, chains_key(chains, i));
	struct copy_choice choice = copy_target_choose(cluster, &question);
	free(hints);
	return choice;
}

/* A frontend that has just started may be about to hear of a peer. */
static bool may_miss_peers(const struct cluster *cluster)
{
	return !cluster_is_known(cluster, clock_now()) &&
	       records_count(cluster->records, RECORD_NODE) > HASH_COUNT(cluster->nodes);
}

static void serve(struct control *control, const struct node *source, struct stream *stream,
                  const Kvy__Offer *offer)
{
	static const struct stream_handlers handlers = {.ended = on_withdrawn};
	const struct cluster *cluster = &control->cluster;
	const Kvy__Tenant *tenant = tenant_by_id(&cluster->tenants, offer->chains->tenant_id);
	struct served_offer *served = xmalloc(sizeof(*served));
	struct copy_choice *choice = &served->choice;
	Kvy__OfferResult result = KVY__OFFER_RESULT__INIT;
	struct error error;

	*served = (struct served_offer){control, stream, .count = chains_count(offer->chains)};
	control->offers++;
	result.outcome = KVY__OFFER_RESULT__OUTCOME__DECLINED;
	if (!tenant || tenant->epoch != offer->chains->epoch ||
	    !access_allows_node(tenant, source)) {
		choice->held = xcalloc(served->count, sizeof(*choice->held));
		result.error = "their tenant has been purged, or may no longer use the node";
		answer(served, &result);
		return;
	}
	*choice = choose(cluster, source, tenant, offer);
	if (choice->target && order_copy(served, source, offer, &error)) {
		stream_accept(stream, &handlers, served);
		return;
	}
	result.error = choice->target ? error.message : (char *)choice->shortfall;
	if (!choice->target)
		result.outcome = choice->outcome;
	if (result.outcome != KVY__OFFER_RESULT__OUTCOME__SETTLED && may_miss_peers(cluster))
		result.outcome = KVY__OFFER_RESULT__OUTCOME__INTERRUPTED;
	answer(served, &result);
}

/* NULL, or why it is refused. */
static const char *check(const struct control *control, const struct node *source,
                         const Kvy__Offer *offer)
{
	if (!offer || !chains_are_valid(offer->chains) || offer->n_receivers > MAX_OFFER_RECEIVERS)
		return "the offer is malformed";
	if (!source->online)
		return "it takes the node for offline";
	switch (offer->reason) {
	case KVY__COPY_ORDER__REASON__HANDOVER:
		if (!source->draining)
			return "the node is not draining";
		return control->offers < MAX_OFFERS ? NULL : "it is busy";
	case KVY__COPY_ORDER__REASON__SECOND_COPY:
		return control->offers < MAX_OFFERS / 2 && clock_now() >= control->offers_rested
		               ? NULL
		               : "it is busy";
	default:
		return "the offer is malformed";
	}
}

void offers_serve(struct control *control, const struct node *source, struct stream *stream,
                  const void *data, size_t size)
{
	kvy_time start = clock_now();
	Kvy__Offer *offer = message_unpack(&kvy__offer__descriptor, data, size);
	const char *refusal = check(control, source, offer);

	if (refusal)
		stream_end(stream, refusal);
	else
		serve(control, source, stream, offer);
	if (!refusal && offer->reason == KVY__COPY_ORDER__REASON__SECOND_COPY)
		control->offers_rested =
			MAX(control->offers_rested, start - CHOICE_BURST * CHOICE_REST) +
			(clock_now() - start) * CHOICE_REST;
	message_free(offer);
}
