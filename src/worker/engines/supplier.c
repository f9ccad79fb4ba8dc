#include "worker/engines/supplier.h"
#include "base/message.h"
#include "bus/stream.h"
#include "checkpoint/chunk_client.h"
#include "checkpoint/chunk_server.h"
#include "checkpoint/pace.h"

#include <string.h>
#include <strings.h>
#include <utlist.h>

#define MAX_HOLDINGS 256
#define MAX_FAILED_PEERS 3 /* for one chunk, before it is taken over NATS */

struct supply {
	struct bus *bus;
	struct block_service *blocks;
	struct checkpoint_cache *cache;
	struct chunk_client *chunk_client; /* NULL when staging is restricted to NATS */
	struct chunk_server *chunk_server; /* NULL then too, and without an inbound port */

	struct pace pace;
	struct errand *errands;
	struct timer *turn;

	Kvy__Stock stock;
	Kvy__Holding holdings[MAX_HOLDINGS];
	Kvy__Holding *holding_list[MAX_HOLDINGS];
};

/* One try at one fetch. */
struct errand {
	struct supply *supply;
	const struct supplier *supplier;
	struct fetch *fetch;
	struct digest revision;
	uint64_t chunk;
	struct stream *stream;
	size_t paced; /* the size of the chunk, once it has a lane */
	kvy_time started;
	void *answer;
	size_t size;
	struct chunk_pull *borrowing;
	bool from_peer;
	unsigned failed_peers;
	struct errand *prev, *next;
};

static void finish(struct errand *errand)
{
	DL_DELETE(errand->supply->errands, errand);
	if (errand->paced) {
		pace_leave(&errand->supply->pace, errand->paced);
		timer_once(errand->supply->turn, 0);
	}
	free(errand);
}

static void on_answer(void *context, void *data, size_t size)
{
	struct errand *errand = context;

	free(errand->answer);
	errand->answer = data;
	errand->size = size;
}

static void call(struct errand *errand, Kvy__Method method, const struct stream_handlers *handlers)
{
	Kvy__Fetch request = KVY__FETCH__INIT;
	char *avoided[CHUNK_CLIENT_MAX_AVOIDED];

	request.model = (char *)errand->supplier->model;
	request.revision = (ProtobufCBinaryData){DIGEST_SIZE, errand->revision.bytes};
	request.chunk = errand->chunk == FETCH_MANIFEST ? 0 : errand->chunk;
	if (method == KVY__METHOD__METHOD_REFER) {
		request.avoid = avoided;
		request.n_avoid = chunk_client_avoided(errand->supply->chunk_client, avoided);
	}
	errand->started = clock_now();
	errand->stream = stream_open(errand->supply->bus, errand->supplier->frontend, method,
	                             handlers, errand);
	stream_send_message(errand->stream, &request);
}

static void on_streamed(void *context, enum stream_result result, const char *error)
{
	struct errand *errand = context;
	struct supply *supply = errand->supply;

	if (errand->paced && errand->answer) {
		pace_note(&supply->pace, errand->size, clock_now() - errand->started);
		supply->stock.from_nats += errand->size;
	} else if (result == STREAM_LOST) {
		pace_forget(&supply->pace);
	}
	if (errand->answer)
		fetch_deliver(errand->fetch, errand->answer, errand->size);
	else
		fetch_fail(errand->fetch, error ? error : "the frontend sent nothing",
		           result != STREAM_LOST);
	finish(errand);
}

static const struct stream_handlers streamed = {.message = on_answer, .ended = on_streamed};

static void fill_lanes(void *context)
{
	struct supply *supply = context;
	struct errand *errand;

	DL_FOREACH (supply->errands, errand) {
		if (errand->stream || errand->borrowing)
			continue;
		if (!pace_enter(&supply->pace, fetch_chunk(errand->fetch)->size))
			return;
		errand->paced = fetch_chunk(errand->fetch)->size;
		call(errand, KVY__METHOD__METHOD_CHUNK, &streamed);
	}
}

/* An errand with neither a stream nor a borrowing waits for a lane. */
static void go_over_nats(struct errand *errand)
{
	timer_once(errand->supply->turn, 0);
}

static void on_borrowed(void *context, void *data);

static bool follow(struct errand *errand, const Kvy__Referral *referral)
{
	if (!referral || !*referral->url || referral->ticket.len != sizeof(struct chunk_ticket))
		return false;
	errand->from_peer = referral->peer;
	errand->borrowing = chunk_pull_start(errand->supply->chunk_client, referral->url,
	                                     (const struct chunk_ticket *)referral->ticket.data,
	                                     fetch_chunk(errand->fetch), on_borrowed, errand);
	return errand->borrowing != NULL;
}

/* Whatever kept the frontend from answering, asking it for the chunk itself will tell. */
static void on_referred(void *context, enum stream_result result, const char *error)
{
	struct errand *errand = context;
	Kvy__Referral *referral = errand->answer ? message_unpack(&kvy__referral__descriptor,
	                                                          errand->answer, errand->size)
	                                         : NULL;

	on_answer(errand, NULL, 0);
	errand->stream = NULL;
	if (result == STREAM_LOST)
		on_streamed(errand, result, error);
	else if (!follow(errand, referral))
		go_over_nats(errand);
	message_free(referral);
}

static const struct stream_handlers referred = {.message = on_answer, .ended = on_referred};

static void on_borrowed(void *context, void *data)
{
	struct errand *errand = context;
	Kvy__Stock *stock = &errand->supply->stock;

	errand->borrowing = NULL;
	if (data) {
		*(errand->from_peer ? &stock->from_peers : &stock->from_frontend) +=
			fetch_chunk(errand->fetch)->size;
		fetch_deliver_verified(errand->fetch, data);
		finish(errand);
	} else if (errand->from_peer && ++errand->failed_peers < MAX_FAILED_PEERS) {
		call(errand, KVY__METHOD__METHOD_REFER, &referred);
	} else {
		go_over_nats(errand);
	}
}

static void *start(void *context, struct fetch *fetch, const struct digest *revision,
                   uint64_t chunk)
{
	const struct supplier *supplier = context;
	struct errand *errand = xmalloc(sizeof(*errand));

	*errand = (struct errand){supplier->supply, supplier, fetch, *revision, .chunk = chunk};
	DL_APPEND(errand->supply->errands, errand);
	if (chunk == FETCH_MANIFEST)
		call(errand, KVY__METHOD__METHOD_MANIFEST, &streamed);
	else if (errand->supply->chunk_client)
		call(errand, KVY__METHOD__METHOD_REFER, &referred);
	else
		go_over_nats(errand);
	return errand;
}

static void cancel(UNUSED void *context, void *handle)
{
	struct errand *errand = handle;

	if (errand->borrowing)
		chunk_pull_cancel(errand->borrowing);
	stream_end(errand->stream, "cancelled");
	free(errand->answer);
	finish(errand);
}

void supplier_direct(struct supplier *supplier, const char *frontend)
{
	struct errand *errand, *next;

	snprintf(supplier->frontend, sizeof(supplier->frontend), "%s", frontend);
	/* The one before has probably died, which its streams would take long to find out. */
	DL_FOREACH_SAFE (supplier->supply->errands, errand, next) {
		if (errand->supplier != supplier || !errand->stream ||
		    strcmp(stream_peer(errand->stream), frontend) == 0)
			continue;
		struct fetch *fetch = errand->fetch;
		cancel(supplier, errand);
		fetch_fail(fetch, "another frontend has taken over", false);
	}
}

struct staging *supplier_stage(struct supplier *supplier, const Kvy__ModelSpec *model,
                               const struct staging_watcher *watcher)
{
	const char **paths = xcalloc(1 + model->n_adapters, sizeof(*paths));
	const struct checkpoint_paths origin = {paths, .count = 1 + model->n_adapters};
	struct digest revision;

	memcpy(revision.bytes, model->revision.data, DIGEST_SIZE);
	paths[0] = model->path;
	for (size_t i = 0; i < model->n_adapters; i++)
		paths[1 + i] = model->adapters[i]->path;
	struct staging *staging =
		staging_start(supplier->supply->cache, &revision, &origin,
	                      &(struct chunk_supplier){start, cancel, supplier}, watcher);
	free(paths);
	return staging;
}

Kvy__Stock *supply_stock(struct supply *supply)
{
	struct holding held[MAX_HOLDINGS];

	supply->stock.n_holdings =
		supply->chunk_server ? checkpoint_cache_holdings(supply->cache, held, MAX_HOLDINGS)
				     : 0;
	for (size_t i = 0; i < supply->stock.n_holdings; i++) {
		Kvy__Holding *holding = supply->holding_list[i] = &supply->holdings[i];

		kvy__holding__init(holding);
		holding->revision = (ProtobufCBinaryData){DIGEST_SIZE, (uint8_t *)held[i].revision};
		holding->transfer = held[i].transfer;
		holding->whole = held[i].whole;
	}
	return &supply->stock;
}

static enum presence find(void *cache, const struct chunk_ticket *ticket, struct extent *extent)
{
	return checkpoint_cache_find(cache, &ticket->revision, ticket->chunk, extent);
}

static void adopt(void *chunk_server, struct link *link)
{
	chunk_server_adopt(chunk_server, link);
}

static void open_direct_link(struct supply *supply, struct loop *loop,
                             const struct settings *settings)
{
	supply->chunk_client = chunk_client_create(loop, settings);
	if (!*block_service_data_url(supply->blocks))
		return;
	supply->chunk_server =
		chunk_server_create(loop, &(struct chunk_finder){find, supply->cache});
	supply->stock.key = (ProtobufCBinaryData){
		DIGEST_SIZE, (uint8_t *)chunk_server_key(supply->chunk_server)};
	block_service_divert(supply->blocks, adopt, supply->chunk_server);
}

struct supply *supply_create(struct loop *loop, struct bus *bus, struct block_service *blocks,
                             const struct settings *settings, struct error *error)
{
	bool direct = strcasecmp(settings->staging_over, "any") == 0;

	if (!direct && strcasecmp(settings->staging_over, "nats") != 0) {
		error_format(error, "--staging-over (KVYARD_STAGING_OVER): '%s' is not any or nats",
		             settings->staging_over);
		return NULL;
	}
	char *directory = xformat("%s/checkpoints", settings->dir);
	struct checkpoint_cache *cache =
		checkpoint_cache_open(loop, directory, settings->checkpoint_budget, error);
	free(directory);
	if (!cache)
		return NULL;
	checkpoint_cache_share(cache, settings->shared_roots);
	struct supply *supply = xmalloc(sizeof(*supply));
	*supply = (struct supply){bus,
	                          blocks,
	                          cache,
	                          .pace = PACE_START,
	                          .turn = timer_new(loop, fill_lanes, supply),
	                          .stock = KVY__STOCK__INIT};
	supply->stock.holdings = supply->holding_list;
	if (direct)
		open_direct_link(supply, loop, settings);
	return supply;
}

const struct checkpoint_cache *supply_depot(const struct supply *supply)
{
	return supply->cache;
}

void supply_destroy(struct supply *supply)
{
	if (!supply)
		return;
	block_service_divert(supply->blocks, NULL, NULL);
	chunk_server_destroy(supply->chunk_server);
	chunk_client_destroy(supply->chunk_client);
	checkpoint_cache_close(supply->cache);
	timer_free(supply->turn);
	free(supply);
}
