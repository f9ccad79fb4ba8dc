#include "worker/checkpoints/downloader.h"
#include "base/message.h"
#include "bus/stream.h"
#include "checkpoint/chunk_client.h"
#include "checkpoint/chunk_server.h"
#include "checkpoint/congestion.h"

#include <string.h>
#include <strings.h>
#include <utlist.h>

#define MAX_HOLDINGS 256
#define MAX_FAILED_PEERS 3 /* for one chunk, before it is taken over NATS */

struct downloader {
	struct bus *bus;
	struct block_service *blocks;
	struct checkpoint_cache *cache;
	struct chunk_client *chunk_client; /* NULL when staging is restricted to NATS */
	struct chunk_server *chunk_server; /* NULL then too, and without an inbound port */

	struct congestion_window congestion;
	struct chunk_request *requests;
	struct timer *turn;

	Kvy__Stock stock;
	Kvy__Holding holdings[MAX_HOLDINGS];
	Kvy__Holding *holding_list[MAX_HOLDINGS];
};

/* One try at one fetch. */
struct chunk_request {
	struct downloader *downloader;
	const struct download_source *source;
	struct fetch *fetch;
	struct digest revision;
	uint64_t chunk;
	struct stream *stream;
	size_t paced; /* the size of the chunk, once it has a lane */
	kvy_time started;
	void *answer;
	size_t size;
	struct chunk_pull *pull;
	bool from_peer;
	unsigned failed_peers;
	struct chunk_request *prev, *next;
};

static void finish(struct chunk_request *request)
{
	DL_DELETE(request->downloader->requests, request);
	if (request->paced) {
		congestion_release(&request->downloader->congestion, request->paced);
		timer_once(request->downloader->turn, 0);
	}
	free(request);
}

static void on_answer(void *context, void *data, size_t size)
{
	struct chunk_request *request = context;

	free(request->answer);
	request->answer = data;
	request->size = size;
}

static void call(struct chunk_request *request, Kvy__Method method,
                 const struct stream_handlers *handlers)
{
	Kvy__Fetch message = KVY__FETCH__INIT;
	char *avoided[CHUNK_CLIENT_MAX_AVOIDED];

	message.model = (char *)request->source->model;
	message.revision = (ProtobufCBinaryData){DIGEST_SIZE, request->revision.bytes};
	message.chunk = request->chunk == FETCH_MANIFEST ? 0 : request->chunk;
	if (method == KVY__METHOD__METHOD_REFER) {
		message.avoid = avoided;
		message.n_avoid = chunk_client_avoided(request->downloader->chunk_client, avoided);
	}
	request->started = clock_now();
	request->stream = stream_open(request->downloader->bus, request->source->frontend, method,
	                              handlers, request);
	stream_send_message(request->stream, &message);
}

static void on_streamed(void *context, enum stream_result result, const char *error)
{
	struct chunk_request *request = context;
	struct downloader *downloader = request->downloader;

	if (request->paced && request->answer) {
		congestion_sample(&downloader->congestion, request->size,
		                  clock_now() - request->started);
		downloader->stock.from_nats += request->size;
	} else if (result == STREAM_LOST) {
		congestion_reset(&downloader->congestion);
	}
	if (request->answer)
		fetch_deliver(request->fetch, request->answer, request->size);
	else
		fetch_fail(request->fetch, error ? error : "the frontend sent nothing",
		           result != STREAM_LOST);
	finish(request);
}

static const struct stream_handlers streamed = {.message = on_answer, .ended = on_streamed};

static void fill_lanes(void *context)
{
	struct downloader *downloader = context;
	struct chunk_request *request;

	DL_FOREACH (downloader->requests, request) {
		if (request->stream || request->pull)
			continue;
		if (!congestion_acquire(&downloader->congestion, fetch_chunk(request->fetch)->size))
			return;
		request->paced = fetch_chunk(request->fetch)->size;
		call(request, KVY__METHOD__METHOD_CHUNK, &streamed);
	}
}

/* A request with neither a stream nor a pull waits for a lane. */
static void go_over_nats(struct chunk_request *request)
{
	timer_once(request->downloader->turn, 0);
}

static void on_pulled(void *context, void *data);

static bool follow(struct chunk_request *request, const Kvy__Referral *referral)
{
	if (!referral || !*referral->url || referral->ticket.len != sizeof(struct chunk_ticket))
		return false;
	request->from_peer = referral->peer;
	request->pull = chunk_pull_start(request->downloader->chunk_client, referral->url,
	                                 (const struct chunk_ticket *)referral->ticket.data,
	                                 fetch_chunk(request->fetch), on_pulled, request);
	return request->pull != NULL;
}

/* Whatever kept the frontend from answering, asking it for the chunk itself will tell. */
static void on_referred(void *context, enum stream_result result, const char *error)
{
	struct chunk_request *request = context;
	Kvy__Referral *referral = request->answer ? message_unpack(&kvy__referral__descriptor,
	                                                           request->answer, request->size)
	                                          : NULL;

	on_answer(request, NULL, 0);
	request->stream = NULL;
	if (result == STREAM_LOST)
		on_streamed(request, result, error);
	else if (!follow(request, referral))
		go_over_nats(request);
	message_free(referral);
}

static const struct stream_handlers referred = {.message = on_answer, .ended = on_referred};

static void on_pulled(void *context, void *data)
{
	struct chunk_request *request = context;
	Kvy__Stock *stock = &request->downloader->stock;

	request->pull = NULL;
	if (data) {
		*(request->from_peer ? &stock->from_peers : &stock->from_frontend) +=
			fetch_chunk(request->fetch)->size;
		fetch_deliver_verified(request->fetch, data);
		finish(request);
	} else if (request->from_peer && ++request->failed_peers < MAX_FAILED_PEERS) {
		call(request, KVY__METHOD__METHOD_REFER, &referred);
	} else {
		go_over_nats(request);
	}
}

static void *start(void *context, struct fetch *fetch, const struct digest *revision,
                   uint64_t chunk)
{
	const struct download_source *source = context;
	struct chunk_request *request = xmalloc(sizeof(*request));

	*request = (struct chunk_request){source->downloader, source, fetch, *revision,
	                                  .chunk = chunk};
	DL_APPEND(request->downloader->requests, request);
	if (chunk == FETCH_MANIFEST)
		call(request, KVY__METHOD__METHOD_MANIFEST, &streamed);
	else if (request->downloader->chunk_client)
		call(request, KVY__METHOD__METHOD_REFER, &referred);
	else
		go_over_nats(request);
	return request;
}

static void cancel(UNUSED void *context, void *handle)
{
	struct chunk_request *request = handle;

	if (request->pull)
		chunk_pull_cancel(request->pull);
	stream_end(request->stream, "cancelled");
	free(request->answer);
	finish(request);
}

void download_source_set_frontend(struct download_source *source, const char *frontend)
{
	struct chunk_request *request, *next;

	snprintf(source->frontend, sizeof(source->frontend), "%s", frontend);
	/* The one before has probably died, which its streams would take long to find out. */
	DL_FOREACH_SAFE (source->downloader->requests, request, next) {
		if (request->source != source || !request->stream ||
		    strcmp(stream_peer(request->stream), frontend) == 0)
			continue;
		struct fetch *fetch = request->fetch;
		cancel(source, request);
		fetch_fail(fetch, "another frontend has taken over", false);
	}
}

struct staging *download_source_stage(struct download_source *source, const Kvy__ModelSpec *model,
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
		staging_start(source->downloader->cache, &revision, &origin,
	                      &(struct chunk_downloader){start, cancel, source}, watcher);
	free(paths);
	return staging;
}

Kvy__Stock *downloader_report(struct downloader *downloader)
{
	struct cached_revision held[MAX_HOLDINGS];

	downloader->stock.n_holdings =
		downloader->chunk_server
			? checkpoint_cache_revisions(downloader->cache, held, MAX_HOLDINGS)
			: 0;
	for (size_t i = 0; i < downloader->stock.n_holdings; i++) {
		Kvy__Holding *holding = downloader->holding_list[i] = &downloader->holdings[i];

		kvy__holding__init(holding);
		holding->revision = (ProtobufCBinaryData){DIGEST_SIZE, (uint8_t *)held[i].revision};
		holding->transfer = held[i].transfer;
		holding->whole = held[i].whole;
	}
	return &downloader->stock;
}

static enum presence find(void *cache, const struct chunk_ticket *ticket, struct extent *extent)
{
	return checkpoint_cache_find(cache, &ticket->revision, ticket->chunk, extent);
}

static void adopt(void *chunk_server, struct link *link)
{
	chunk_server_adopt(chunk_server, link);
}

static void open_direct_link(struct downloader *downloader, struct loop *loop,
                             const struct settings *settings)
{
	downloader->chunk_client = chunk_client_create(loop, settings);
	if (!*block_service_data_url(downloader->blocks))
		return;
	downloader->chunk_server =
		chunk_server_create(loop, &(struct chunk_finder){find, downloader->cache});
	downloader->stock.key = (ProtobufCBinaryData){
		DIGEST_SIZE, (uint8_t *)chunk_server_key(downloader->chunk_server)};
	block_service_divert(downloader->blocks, adopt, downloader->chunk_server);
}

static uint64_t block_bytes(void *store)
{
	return store_usage(store).disk_bytes;
}

static void reserve_disk(void *store, int64_t change)
{
	store_reserve_disk(store, change);
}

static bool evict_blocks(void *store)
{
	return store_reclaim_disk(store);
}

struct downloader *downloader_create(struct loop *loop, struct bus *bus,
                                     struct block_service *blocks, const struct settings *settings,
                                     struct error *error)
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
	struct store *store = block_service_store(blocks);
	if (cache && store_shares_disk(store, directory))
		checkpoint_cache_set_evictable(
			cache,
			&(struct evictable_files){block_bytes, reserve_disk, evict_blocks, store});
	free(directory);
	if (!cache)
		return NULL;
	checkpoint_cache_share(cache, settings->shared_roots);
	struct downloader *downloader = xmalloc(sizeof(*downloader));
	*downloader = (struct downloader){bus,
	                                  blocks,
	                                  cache,
	                                  .congestion = CONGESTION_START,
	                                  .turn = timer_new(loop, fill_lanes, downloader),
	                                  .stock = KVY__STOCK__INIT};
	downloader->stock.holdings = downloader->holding_list;
	if (direct)
		open_direct_link(downloader, loop, settings);
	return downloader;
}

const struct checkpoint_cache *downloader_cache(const struct downloader *downloader)
{
	return downloader->cache;
}

void downloader_destroy(struct downloader *downloader)
{
	if (!downloader)
		return;
	block_service_divert(downloader->blocks, NULL, NULL);
	chunk_server_destroy(downloader->chunk_server);
	chunk_client_destroy(downloader->chunk_client);
	checkpoint_cache_close(downloader->cache);
	timer_free(downloader->turn);
	free(downloader);
}
