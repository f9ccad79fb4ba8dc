#include "worker/blocks/copier.h"
#include "loop/pool.h"
#include "model/chains.h"
#include "store/listing.h"
#include "worker/blocks/peers.h"
#include "worker/blocks/relay_dialer.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define THREADS 2
#define MAX_QUEUED 1024
/* A piece grows while it takes less than the first, and shrinks once it takes the second. */
#define QUICK_PIECE (250 * MILLISECOND)
#define SLOW_PIECE SECOND
#define FIRST_PIECE_BYTES (256 * KIB)
#define MAX_PIECE_BYTES (64 * MIB)
#define MAX_PIECE_BLOCKS 1024
#define MAX_REFUSALS 8 /* a few blocks may be too large for the store, and the rest fit */
#define YIELD_STEP (10 * MILLISECOND)
#define MAX_YIELD SECOND /* for each piece, so that a worker that always pulls still copies */
#define REST_FACTOR 4    /* after a piece of a copy that can wait, times as long as it took */
/* Blocks that came faster than the disk takes them would push each other out of RAM. */
#define UNWRITTEN_FRACTION 4

struct copy_run {
	struct copier *copier;
	struct block_copy *copy;
	struct pull_order order; /* of the current piece, whose first block is `next` */
	struct digest keys[MAX_PIECE_BLOCKS];
	const struct digest *parents[MAX_PIECE_BLOCKS];
	uint32_t sizes[MAX_PIECE_BLOCKS];
	size_t indexes[MAX_PIECE_BLOCKS]; /* in the set */
	size_t next;
	bool *lacking;     /* for each block: it could not be had, or one before it */
	unsigned refusals; /* by this worker's store */
	uint64_t piece_bytes;
	struct timer *pause;
	kvy_time yield_until;

	struct block_peer *peer; /* entered; NULL between two ways */
	bool relayed;
	struct relay_dialer dialer;
	struct block_transfer transfer;
	struct copy_run *prev, *next_run;
};

struct copier {
	struct loop *loop;
	struct block_service *service;
	struct store *store;
	struct block_hooks hooks;
	struct pool *pool;
	kvy_cancel *cancel;
	bool closing;
	struct block_peers peers; /* apart from the live pulls', whose speeds these would distort */
	struct copy_run *runs;
	/* The copies that can wait share one link, so they take turns and rest together. */
	bool turn_is_taken;
	kvy_time rest_until;
};

/* The direct link, unless that has failed of late; or else the relay. */
static bool enter_peer(struct copy_run *run)
{
	struct block_peers *peers = &run->copier->peers;
	const Kvy__Holder *source = run->copy->source;
	kvy_time now = clock_now();
	struct block_peer *peer = peers_find(peers, source->data_url, false, now);

	run->relayed |= now < peer->retry_at;
	if (run->relayed && !relay_dialer_open(&run->dialer, run->copier->loop, &run->copier->hooks,
	                                       source->node, run->copy->chains->tenant_id))
		return false;
	run->peer = run->relayed ? peers_find(peers, source->node, true, now) : peer;
	run->transfer = (struct block_transfer){0};
	peer_enter(run->peer, &run->transfer);
	return true;
}

static void leave_peer(struct copy_run *run)
{
	if (!run->peer)
		return;
	link_finish(&run->transfer.link);
	peer_leave(&run->copier->peers, run->peer, &run->transfer);
	run->peer = NULL;
	relay_dialer_close(&run->dialer);
}

static void finish(struct copy_run *run)
{
	struct block_copy *copy = run->copy;

	leave_peer(run);
	DL_DELETE2(run->copier->runs, run, prev, next_run);
	timer_free(run->pause);
	free(run->lacking);
	free(run);
	copy->done(copy->context);
}

static void interrupt(struct copy_run *run, const char *why, const char *detail)
{
	run->copy->interrupted = true;
	error_format(&run->copy->error, "%s%s", why, detail);
	finish(run);
}

static bool is_held(const struct copy_run *run, size_t index)
{
	const struct block_name name = {*chains_key(run->copy->chains, index), run->order.layout};

	return store_peek(run->copier->store, &run->order.owner, &name) != TIER_NONE;
}

/* For one block after another. */
static bool is_wanted(struct copy_run *run, size_t index)
{
	uint32_t parent = run->copy->chains->parents[index];

	run->lacking[index] |= parent && run->lacking[parent - 1];
	return !run->lacking[index] && !is_held(run, index);
}

/* The wanted blocks from `next` on, of as many chains as fit: each piece costs a round trip. */
static void choose_piece(struct copy_run *run)
{
	const Kvy__ChainSet *chains = run->copy->chains;
	uint64_t bytes = 0;
	size_t count = 0;

	for (size_t i = run->next; i < chains_count(chains) && count < MAX_PIECE_BLOCKS; i++) {
		uint32_t parent = chains->parents[i];

		if (i > run->next && !is_wanted(run, i))
			continue;
		if ((bytes += chains->sizes[i]) > run->piece_bytes && count > 0)
			break;
		run->keys[count] = *chains_key(chains, i);
		run->parents[count] = parent ? chains_key(chains, parent - 1) : NULL;
		run->sizes[count] = chains->sizes[i];
		run->indexes[count++] = i;
	}
	run->order.count = count;
	run->transfer = (struct block_transfer){
		.store = run->copier->store,
		.order = &run->order,
		.peer = run->relayed ? &run->dialer.address : &run->peer->address,
		.cancel = run->copier->cancel,
		.link = run->transfer.link,
		.started = clock_now(),
		.end = run->order.count,
	};
}

static uint64_t max_unwritten(const struct copier *copier)
{
	return copier->peers.settings.ram_budget / UNWRITTEN_FRACTION;
}

static bool must_wait(const struct copy_run *run)
{
	const struct copier *copier = run->copier;

	if (store_unwritten_bytes(copier->store) > max_unwritten(copier))
		return true;
	bool is_pulling = block_service_is_pulling(copier->service);

	if (run->copy->can_wait)
		return is_pulling || copier->turn_is_taken || clock_now() < copier->rest_until;
	return is_pulling && clock_now() < run->yield_until;
}

static void transfer_piece(void *context)
{
	struct copy_run *run = context;

	transfer_run(&run->transfer);
}

static void on_transferred(void *context);

static void advance(void *context)
{
	struct copy_run *run = context;

	while (run->next < chains_count(run->copy->chains) && !is_wanted(run, run->next))
		run->next++;
	if (run->next == chains_count(run->copy->chains)) {
		finish(run);
	} else if (run->copy->cancelled || run->copier->closing) {
		interrupt(run, "the copy was cancelled", "");
	} else if (clock_now() >= run->copy->deadline) {
		interrupt(run, "the time ran out", "");
	} else if (must_wait(run)) {
		timer_once(run->pause, YIELD_STEP);
	} else if (!run->peer && !enter_peer(run)) {
		interrupt(run, "it has no descriptor left", "");
	} else {
		choose_piece(run);
		if (!pool_submit(run->copier->pool, transfer_piece, on_transferred, run))
			interrupt(run, "it has too many copies under way", "");
		else if (run->copy->can_wait)
			run->copier->turn_is_taken = true;
	}
}

static void resize_pieces(struct copy_run *run)
{
	const struct block_transfer *transfer = &run->transfer;
	/* Without the first round trip, which no smaller piece would shorten. */
	kvy_duration took =
		clock_now() - (transfer->bytes ? transfer->answered : transfer->started);
	uint64_t most = MIN(MAX_PIECE_BYTES, max_unwritten(run->copier));

	if (took < QUICK_PIECE)
		run->piece_bytes = MIN(MAX(run->piece_bytes, 4 * transfer->bytes), most);
	else if (took > SLOW_PIECE)
		run->piece_bytes /= 2;
}

static void on_transferred(void *context)
{
	struct copy_run *run = context;
	const struct block_transfer *transfer = &run->transfer;
	kvy_status status = transfer->status;

	run->next = transfer->next < transfer->end ? run->indexes[transfer->next]
	                                           : run->indexes[transfer->end - 1] + 1;
	run->copy->bytes += transfer->bytes;
	run->yield_until = clock_now() + MAX_YIELD;
	if (run->copy->can_wait) {
		run->copier->turn_is_taken = false;
		run->copier->rest_until =
			clock_now() + REST_FACTOR * (clock_now() - transfer->started);
	}
	resize_pieces(run);
	if (transfer->store_failed &&
	    (status == KVY_UNAUTHORIZED || ++run->refusals > MAX_REFUSALS)) {
		interrupt(run, "its store refused a block: ", kvy_status_name(status));
		return;
	}
	if (status == KVY_UNAUTHORIZED || status == KVY_STALE_HANDLE) {
		interrupt(run, "the source does not serve the tenant's blocks", "");
		return;
	}
	if (transfer->peer_failed && !transfer->next) {
		if (run->relayed) {
			interrupt(run, "it cannot reach the source: ", transfer->error.message);
			return;
		}
		leave_peer(run);
		run->relayed = true;
	} else if (status != KVY_OK && status != KVY_MISS_TIMEOUT && status != KVY_CANCELLED &&
	           !transfer->peer_failed) {
		run->lacking[run->next] = true;
		error_format(&run->copy->error, "%s a block: %s",
		             transfer->store_failed ? "its store refused"
		                                    : "the source could not give",
		             kvy_status_name(status));
	}
	advance(run);
}

void copier_start(struct copier *copier, struct block_copy *copy)
{
	struct copy_run *run = xmalloc(sizeof(*run));

	*run = (struct copy_run){
		.copier = copier,
		.copy = copy,
		.order = {.owner.epoch = copy->chains->epoch,
	                  .peer_key = copy->peer_key,
	                  .layout = *chains_layout(copy->chains),
	                  .deadline = copy->deadline},
		.lacking = xcalloc(chains_count(copy->chains), sizeof(*run->lacking)),
		.piece_bytes = FIRST_PIECE_BYTES,
		.pause = timer_new(copier->loop, advance, run),
		.yield_until = clock_now() + MAX_YIELD,
	};
	run->order.keys = run->keys;
	run->order.parents = run->parents;
	run->order.max_sizes = run->sizes;
	memcpy(run->order.owner.tenant_id, copy->chains->tenant_id.data, TENANT_ID_SIZE);
	peers_expire(&copier->peers, clock_now());
	DL_APPEND2(copier->runs, run, prev, next_run);
	timer_once(run->pause, 0);
}

struct copier *copier_create(struct loop *control, struct block_service *service,
                             const struct settings *settings, const struct block_hooks *hooks)
{
	struct copier *copier = xmalloc(sizeof(*copier));

	*copier = (struct copier){
		.loop = control,
		.service = service,
		.store = block_service_store(service),
		.hooks = *hooks,
		.pool = pool_create(control, THREADS, MAX_QUEUED),
		.cancel = kvy_cancel_create(),
		.peers.settings = *settings,
	};
	return copier;
}

void copier_destroy(struct copier *copier)
{
	if (!copier)
		return;
	copier->closing = true;
	kvy_cancel_trigger(copier->cancel);
	pool_destroy(copier->pool);
	for (struct copy_run *run = copier->runs, *next; run; run = next) {
		next = run->next_run;
		advance(run);
	}
	peers_finish(&copier->peers);
	kvy_cancel_destroy(copier->cancel);
	free(copier);
}
