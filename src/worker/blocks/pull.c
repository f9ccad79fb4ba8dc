#include "worker/blocks/pull.h"
#include "base/message.h"
#include "worker/blocks/locate.h"

#include <pthread.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

/* One tenant can have half of each. */
#define MAX_PULLS 512
#define TRANSFER_THREADS 16
#define SWEEP_PERIOD MINUTE

static void sweep(void *context)
{
	struct puller *puller = context;

	peers_expire(&puller->peers, clock_now());
	timer_once(puller->sweep, SWEEP_PERIOD);
}

struct puller *puller_create(struct loop *control, struct store *store,
                             const struct settings *settings, const struct block_hooks *hooks)
{
	struct puller *puller = xcalloc(1, sizeof(*puller));

	pthread_mutex_init(&puller->pulls_lock, NULL);
	puller->loop = control;
	puller->store = store;
	puller->peers.settings = *settings;
	puller->hooks = *hooks;
	puller->control = mailbox_create(control);
	puller->pool = pool_create(control, TRANSFER_THREADS, TRANSFER_THREADS);
	puller->cancel = kvy_cancel_create();
	puller->sweep = timer_new(control, sweep, puller);
	timer_once(puller->sweep, SWEEP_PERIOD);
	puller->poll_timer = timer_new(control, split_pull_poll_all, puller);
	return puller;
}

static void on_transferred(void *context);

void puller_destroy(struct puller *puller)
{
	if (!puller)
		return;
	puller->closing = true;
	kvy_cancel_trigger(puller->cancel);
	pool_destroy(puller->pool);
	for (struct fair_ticket *ticket; (ticket = fair_queue_first(&puller->threads));) {
		struct locate *locate = ticket->context;

		transfer_run(&locate->transfer); /* which is cancelled */
		on_transferred(locate);
	}
	split_pull_poll_all(puller);
	mailbox_destroy(puller->control);
	timer_free(puller->poll_timer);
	pthread_mutex_destroy(&puller->pulls_lock);
	timer_free(puller->sweep);
	peers_finish(&puller->peers);
	kvy_cancel_destroy(puller->cancel);
	free(puller);
}

void puller_report(const struct puller *puller, Kvy__Heartbeat *heartbeat)
{
	heartbeat->pull_rate = (float)bandwidth_rate(&puller->peers.direct, clock_now());
	heartbeat->relay_rate = (float)bandwidth_rate(&puller->peers.relayed, clock_now());
}

bool puller_is_busy(const struct puller *puller)
{
	return puller->transferring || puller->polling;
}

struct block_pull *pull_create(struct puller *puller, const struct store_owner *owner, size_t count)
{
	pthread_mutex_lock(&puller->pulls_lock);
	bool allowed = fair_slots_take(&puller->pulls, MAX_PULLS, owner->tenant_id);
	pthread_mutex_unlock(&puller->pulls_lock);
	if (!allowed)
		return NULL;
	struct locate *locate = xcalloc(1, sizeof(*locate));
	locate->puller = puller;
	locate->ticket.context = locate;
	link_init(&locate->relayed, -1);
	locate->pull.order.owner = *owner;
	locate->pull.order.count = count;
	locate->pull.order.keys = xreallocarray(NULL, count, sizeof(struct digest));
	locate->pull.hints = xreallocarray(NULL, count, sizeof(uint64_t));
	return &locate->pull;
}

void pull_destroy(struct block_pull *pull)
{
	overflow_destroy(pull->order.overflow);
	free(pull->order.keys);
	free(pull->hints);
	free(pull);
}

void locate_finish(struct locate *locate)
{
	locate->pull.brought = locate->have;
	locate->pull.store_failed = locate->transfer.store_failed;
	message_free(locate->holders);
	link_finish(&locate->relayed);
	pthread_mutex_lock(&locate->puller->pulls_lock);
	fair_slots_give_back(&locate->puller->pulls, locate->pull.order.owner.tenant_id);
	pthread_mutex_unlock(&locate->puller->pulls_lock);
	mailbox_post(locate->pull.reply_to, locate->pull.done, &locate->pull);
}

bool locate_is_over(const struct locate *locate)
{
	return locate->puller->closing || locate->have == locate->pull.order.count ||
	       clock_now() >= locate->pull.order.deadline;
}

static ProtobufCBinaryData tenant_id_of(struct locate *locate)
{
	return (ProtobufCBinaryData){TENANT_ID_SIZE, locate->pull.order.owner.tenant_id};
}

void locate_ask_who_holds(struct locate *locate)
{
	const struct block_hooks *hooks = &locate->puller->hooks;
	Kvy__Locate question = KVY__LOCATE__INIT;

	if (locate_is_over(locate)) {
		locate_finish(locate);
		return;
	}
	locate->located = locate->have;
	locate->pull.other_layout = false;
	question.hints = locate->pull.hints + locate->have;
	question.n_hints = locate->pull.order.count - locate->have;
	question.layout = block_layout_tag(&locate->pull.order.layout);
	question.tenant_id = tenant_id_of(locate);
	hooks->locate(hooks->context, locate, &question);
}

static void begin(void *context)
{
	struct locate *locate = context;
	const struct block_hooks *hooks = &locate->puller->hooks;

	if (hooks->recompute && !locate->puller->closing)
		locate->recompute =
			hooks->recompute(hooks->context, &locate->pull.grant, locate->pull.hints[0],
		                         locate->pull.order.count);
	if (!split_pull_begin(locate))
		locate_ask_who_holds(locate);
}

void pull_start(struct block_pull *pull)
{
	struct locate *locate = (struct locate *)pull;

	mailbox_post(locate->puller->control, begin, locate);
}

static bool brings(const struct locate *leader, const struct locate *locate)
{
	const struct pull_order *theirs = &leader->pull.order;
	const struct pull_order *ours = &locate->pull.order;

	if (memcmp(&theirs->layout, &ours->layout, DIGEST_SIZE) != 0)
		return false;
	for (size_t i = leader->have; i < leader->transfer.end; i++)
		if (leader->pull.hints[i] == locate->pull.hints[locate->have])
			return true;
	return false;
}

static bool follow_another(struct locate *locate)
{
	struct locate *leader;

	DL_FOREACH (locate->puller->transferring, leader)
		if (brings(leader, locate)) {
			DL_APPEND(leader->followers, locate);
			return true;
		}
	return false;
}

void locate_skip_what_is_here(struct locate *locate)
{
	const struct pull_order *order = &locate->pull.order;
	struct store_hit hit;

	while (locate->have < order->count &&
	       store_lookup(locate->puller->store, &order->owner,
	                    &(struct block_name){order->keys[locate->have], order->layout},
	                    &hit) == KVY_OK)
		locate->have++;
}

static void advance(struct locate *locate);

static void run_transfer(void *context)
{
	struct locate *locate = context;

	transfer_run(&locate->transfer);
}

static void start_waiting_transfers(struct puller *puller)
{
	struct fair_ticket *ticket;

	while (!puller->closing && (ticket = fair_slots_next(&puller->threads, TRANSFER_THREADS)) &&
	       pool_submit(puller->pool, run_transfer, on_transferred, ticket->context))
		fair_queue_start(&puller->threads, ticket, 0);
}

static void leave_peer(struct locate *locate)
{
	/* Opening a relay for each poll would cost the frontend two streams. */
	if (locate->polls && locate->peer->relayed) {
		locate->relayed = locate->transfer.link;
		link_init(&locate->transfer.link, -1);
	}
	peer_leave(&locate->puller->peers, locate->peer, &locate->transfer);
	relay_dialer_close(&locate->dialer);
}

static void on_transferred(void *context)
{
	struct locate *locate = context;
	struct locate *followers = locate->followers;
	struct locate *follower, *next;
	size_t received = locate->transfer.next - locate->have;

	DL_DELETE(locate->puller->transferring, locate);
	leave_peer(locate);
	fair_queue_remove(&locate->puller->threads, &locate->ticket,
	                  (double)(clock_now() - locate->transfer.started) / MILLISECOND);
	start_waiting_transfers(locate->puller);
	if (locate->sampling && locate->transfer.status == KVY_OK)
		locate->tried--;
	locate->followers = NULL;
	if (received)
		locate->pull.other_layout = false;
	locate->pull.other_layout |= locate->transfer.status == KVY_MISS_INCOMPATIBLE;
	locate->have = locate->transfer.next;
	if (locate->polls)
		split_pull_take_transfer(locate, received);
	else if (locate->transfer.store_failed)
		locate_finish(locate);
	else
		advance(locate);
	DL_FOREACH_SAFE (followers, follower, next)
		advance(follower);
}

static bool is_reachable(const struct block_peer *peer)
{
	return clock_now() >= peer->retry_at;
}

struct block_peer *puller_way_to(struct puller *puller, const Kvy__Holder *holder, bool relayed)
{
	struct block_peer *peer = peers_find(&puller->peers, holder->data_url, false, clock_now());

	if (relayed && (is_reachable(peer) || !puller->hooks.relay))
		return NULL;
	if (relayed)
		peer = peers_find(&puller->peers, holder->node, true, clock_now());
	return is_reachable(peer) ? peer : NULL;
}

bool locate_start_transfer(struct locate *locate, struct block_peer *peer, size_t count,
                           struct split_deadline split)
{
	struct puller *puller = locate->puller;

	locate->peer = peer;
	locate->transfer = (struct block_transfer){.store = puller->store,
	                                           .order = &locate->pull.order,
	                                           .peer = peer->relayed ? &locate->dialer.address
	                                                                 : &peer->address,
	                                           .cancel = puller->cancel,
	                                           .next = locate->have,
	                                           .end = locate->have + count,
	                                           .split = split};
	peer_enter(peer, &locate->transfer);
	if (locate->polls && peer->relayed) {
		locate->transfer.link = locate->relayed;
		link_init(&locate->relayed, -1);
	}
	if (peer->relayed && !relay_dialer_open(&locate->dialer, puller->loop, &puller->hooks,
	                                        peer->name, tenant_id_of(locate))) {
		leave_peer(locate);
		return false;
	}
	DL_APPEND(puller->transferring, locate);
	fair_queue_add(&puller->threads, &locate->ticket, locate->pull.order.owner.tenant_id, 1);
	start_waiting_transfers(puller);
	return true;
}

static bool try_way(struct locate *locate, size_t way)
{
	const struct block_hooks *hooks = &locate->puller->hooks;
	size_t holders = locate->holders->n_holders;
	const Kvy__Holder *holder = locate->holders->holders[way % holders];
	/* A holder of only another layout may be listed with no blocks: it is asked for one. */
	size_t end = MIN(locate->located + MAX(holder->count, 1), locate->pull.order.count);
	struct block_peer *peer =
		end > locate->have ? puller_way_to(locate->puller, holder, way >= holders) : NULL;
	size_t count = peer ? bandwidth_allow(&peer->bandwidth, clock_now(), locate->recompute,
	                                      end - locate->have)
	                    : 0;

	if (count == 0 && peer && hooks->pull_declined)
		hooks->pull_declined(hooks->context, &locate->pull.grant);
	locate->sampling = locate->have + count < end;
	return count &&
	       locate_start_transfer(locate, peer, count, split_pull_fallback_deadline(locate));
}

static void advance(struct locate *locate)
{
	locate_skip_what_is_here(locate);
	while (!locate_is_over(locate) && locate->tried < 2 * locate->holders->n_holders)
		if (follow_another(locate) || try_way(locate, locate->tried++))
			return;
	if (locate->have > locate->located)
		locate_ask_who_holds(locate);
	else
		locate_finish(locate);
}

void block_service_located(struct locate *locate, const Kvy__Holders *holders)
{
	if (!holders || !holders->n_holders) {
		locate_finish(locate);
		return;
	}
	message_free(locate->holders);
	locate->holders = message_clone(holders);
	locate->tried = 0;
	advance(locate);
}
