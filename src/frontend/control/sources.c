#include "frontend/control/sources.h"
#include "base/message.h"
#include "checkpoint/chunk_server.h"
#include "frontend/control/chunk_tracker.h"
#include "frontend/control/download_files.h"
#include "frontend/state/revisions.h"
#include "link/member.h"
#include "loop/pool.h"

#include <utlist.h>

#define READING_THREADS 4
#define MAX_READS 20 /* chunks in memory at once; later fetches wait */
#define IDLE_LIFE MINUTE
#define IDLE_LEASE (15 * SECOND) /* shorter, since a download that is open cannot be evicted */

struct open_source {
	struct sources *sources;
	struct hashing hashing;
	bool opening;
	bool stale; /* serves no new fetch */
	unsigned users;
	kvy_time used;
	struct chunk_tracker *tracker;
	struct open_source *prev, *next;
};

struct chunk_send {
	struct sources *sources;
	struct open_source *entry;
	struct stream *stream; /* NULL once the worker has given up */
	struct node *node;
	unsigned method;
	Kvy__Fetch *fetch;
	enum {
		WAITING,
		READING,
		SENDING
	} stage;
	bool reopened;
	void *data;
	size_t size;
	struct error error;
	struct chunk_send *prev, *next;
};

struct sources {
	struct control *control;
	struct hashers *hashers;
	struct pool *readers;
	struct open_source *entries;
	struct chunk_send *sends;
	unsigned reads;
	struct chunk_server *chunk_server;
	char *url; /* of the chunk server */
};

static void advance(struct sources *sources);

static void on_opened(void *context)
{
	struct open_source *entry = context;
	struct hashing *hashing = &entry->hashing;
	const Kvy__ModelSpec *spec = hashing->spec;

	if (hashing->source && !digest_matches(source_revision(hashing->source),
	                                       spec->revision.data, spec->revision.len)) {
		error_format(&hashing->error,
		             "the files of %s have changed since the model was added; run `kvyard "
		             "model add` again to serve them",
		             spec->path);
		/* The damage may be on this frontend's disk, so the next load downloads them. */
		if (download_files_are_all(spec))
			download_lease_discard(hashing->lease);
		source_close(hashing->source);
		hashing->source = NULL;
	}
	entry->opening = false;
	entry->stale |= !hashing->source;
	advance(entry->sources);
}

static struct open_source *find_entry(const struct sources *sources, const Kvy__ModelSpec *spec)
{
	struct open_source *entry;

	DL_FOREACH (sources->entries, entry)
		if (!entry->stale && bytes_equal(entry->hashing.spec->revision, spec->revision) &&
		    strcmp(entry->hashing.spec->path, spec->path) == 0)
			break;
	return entry;
}

static void attach(struct chunk_send *send, const Kvy__ModelSpec *spec)
{
	struct open_source *entry = find_entry(send->sources, spec);

	if (!entry) {
		entry = xcalloc(1, sizeof(*entry));
		entry->sources = send->sources;
		entry->hashing.spec = message_clone(spec);
		entry->hashing.done = on_opened;
		entry->hashing.context = entry;
		entry->opening = hashers_submit(send->sources->hashers, &entry->hashing);
		entry->stale = !entry->opening;
		DL_APPEND(send->sources->entries, entry);
	}
	entry->users++;
	send->entry = entry;
}

static void detach(struct chunk_send *send)
{
	send->entry->users--;
	send->entry->used = clock_now();
}

static void finish(struct chunk_send *send, const char *error)
{
	stream_end(send->stream, error);
	send->sources->reads -= send->stage != WAITING;
	detach(send);
	DL_DELETE(send->sources->sends, send);
	message_free(send->fetch);
	free(send->data);
	free(send);
}

static void on_drained(void *context)
{
	struct chunk_send *send = context;
	struct sources *sources = send->sources;

	finish(send, NULL);
	advance(sources);
}

static void on_ended(void *context, UNUSED enum stream_result result, UNUSED const char *error)
{
	struct chunk_send *send = context;

	send->stream = NULL;
	if (send->stage != READING)
		on_drained(send);
}

static void read_piece(void *context)
{
	struct chunk_send *send = context;
	struct source *source = send->entry->hashing.source;

	if (send->method == KVY__METHOD__METHOD_CHUNK) {
		send->data =
			source_read_chunk(source, send->fetch->chunk, &send->size, &send->error);
		return;
	}
	const void *manifest = source_manifest(source, &send->size);
	send->data = memcpy(xmalloc(send->size), manifest, send->size);
}

static void on_read(void *context)
{
	struct chunk_send *send = context;
	struct sources *sources = send->sources;

	if (send->stream && send->data) {
		send->stage = SENDING;
		if (send->method == KVY__METHOD__METHOD_CHUNK)
			send->node->bytes_sent += send->size;
		stream_give(send->stream, send->data, send->size);
		send->data = NULL;
		if (stream_backlog(send->stream) == 0)
			finish(send, NULL);
	} else if (send->stream && !send->reopened) {
		/* A file that was only touched, or copied over itself, still has the revision. */
		send->reopened = true;
		send->entry->stale = true;
		send->stage = WAITING;
		sources->reads--;
		detach(send);
		attach(send, send->entry->hashing.spec);
	} else {
		finish(send, send->error.message);
	}
	advance(sources);
}

static void refer(struct chunk_send *send)
{
	struct sources *sources = send->sources;
	const struct node *peer = chunk_tracker_refer(
		&send->entry->tracker, &sources->control->cluster, send->node, send->fetch);
	struct chunk_ticket ticket = {*source_revision(send->entry->hashing.source),
	                              send->fetch->chunk, .bearer = send->node->number};
	Kvy__Referral referral = KVY__REFERRAL__INIT;

	if (peer || !fetch_avoids(send->fetch, sources->url)) {
		ticket_sign(&ticket, peer ? (const struct digest *)peer->heartbeat->stock->key.data
		                          : chunk_server_key(sources->chunk_server));
		referral.url = peer ? peer->heartbeat->data_url : sources->url;
		referral.ticket = (ProtobufCBinaryData){sizeof(ticket), (uint8_t *)&ticket};
		referral.peer = peer != NULL;
		stream_send_message(send->stream, &referral);
	}
	finish(send, NULL);
}

static void advance(struct sources *sources)
{
	struct chunk_send *send, *next;

	DL_FOREACH_SAFE (sources->sends, send, next) {
		if (send->stage != WAITING || send->entry->opening)
			continue;
		if (!send->entry->hashing.source) {
			finish(send, send->entry->hashing.error.message);
		} else if (send->method == KVY__METHOD__METHOD_REFER) {
			refer(send);
		} else if (sources->reads < MAX_READS &&
		           pool_submit(sources->readers, read_piece, on_read, send)) {
			send->stage = READING;
			sources->reads++;
		}
	}
}

/* A worker gets only what it has been told to load. */
static const Kvy__ModelSpec *ordered_spec(const struct cluster *cluster, const struct node *node,
                                          const Kvy__Fetch *fetch)
{
	const Kvy__Model *model = cluster_model(cluster, fetch->model);

	if (!model || !job_status(cluster, node, fetch->model).job)
		return NULL;
	const struct model_revisions revisions = model_revisions(model);
	for (size_t i = 0; i < revisions.count; i++)
		if (bytes_equal(revisions.items[i].spec->revision, fetch->revision))
			return revisions.items[i].spec;
	return NULL;
}

void sources_serve(struct sources *sources, struct stream *stream, unsigned method,
                   const void *data, size_t size)
{
	static const struct stream_handlers handlers = {.drained = on_drained, .ended = on_ended};
	Kvy__Fetch *fetch = message_unpack(&kvy__fetch__descriptor, data, size);
	const struct cluster *cluster = &sources->control->cluster;
	struct node *node = cluster_node(cluster, stream_peer(stream));
	const Kvy__ModelSpec *spec = fetch && node ? ordered_spec(cluster, node, fetch) : NULL;

	if (spec) {
		struct chunk_send *send = xmalloc(sizeof(*send));

		*send = (struct chunk_send){.sources = sources,
		                            .stream = stream,
		                            .node = node,
		                            .method = method,
		                            .fetch = fetch};
		DL_APPEND(sources->sends, send);
		attach(send, spec);
		stream_accept(stream, &handlers, send);
		advance(sources);
	} else {
		stream_end(stream, "the node has no order to load that revision");
		message_free(fetch);
	}
}

static enum presence find_chunk(void *context, const struct chunk_ticket *ticket,
                                struct extent *extent)
{
	struct sources *sources = context;
	struct open_source *entry;

	DL_FOREACH (sources->entries, entry)
		if (!entry->stale && !entry->opening &&
		    digest_matches(source_revision(entry->hashing.source), &ticket->revision,
		                   DIGEST_SIZE))
			break;
	if (!entry || !source_find(entry->hashing.source, ticket->chunk, extent))
		return PRESENCE_NONE;
	NODES_EACH (node, &sources->control->cluster)
		if (node->number == ticket->bearer)
			node->bytes_sent += extent->size;
	return PRESENCE_HERE;
}

bool sources_listen(struct sources *sources, struct error *error)
{
	const struct settings *settings = sources->control->settings;
	struct endpoint endpoint;

	sources->url = member_listen(&endpoint, settings, settings->staging_listen, NULL, error);
	if (!sources->url)
		return fail_within(error, "--staging-listen (KVYARD_STAGING_LISTEN)");
	chunk_server_listen(sources->chunk_server, endpoint.fd, endpoint.tls);
	return true;
}

uint64_t sources_hashed(const struct sources *sources, const Kvy__ModelSpec *spec)
{
	const struct open_source *entry = find_entry(sources, spec);

	if (!entry || !entry->opening)
		return 0;
	return entry->hashing.fetching.moved + entry->hashing.progress.hashed;
}

struct hashers *sources_hashers(const struct sources *sources)
{
	return sources->hashers;
}

static void close_entry(struct sources *sources, struct open_source *entry)
{
	DL_DELETE(sources->entries, entry);
	chunk_tracker_free(entry->tracker);
	hashing_finish(&entry->hashing);
	free(entry);
}

void sources_reconcile(struct sources *sources)
{
	struct open_source *entry, *next;

	DL_FOREACH_SAFE (sources->entries, entry, next) {
		bool is_remote = entry->hashing.spec->remote != NULL;

		if (entry->users || (!entry->stale && clock_now() - entry->used <=
		                                              (is_remote ? IDLE_LEASE : IDLE_LIFE)))
			continue;
		if (!entry->opening) {
			close_entry(sources, entry);
		} else if (is_remote) {
			entry->stale = true;
			entry->hashing.progress.cancel = true;
		}
	}
}

struct sources *sources_create(struct control *control)
{
	struct sources *sources = xcalloc(1, sizeof(*sources));

	sources->control = control;
	sources->hashers = hashers_create(control);
	sources->readers = pool_create(control->loop, READING_THREADS, MAX_READS);
	sources->chunk_server =
		chunk_server_create(control->loop, &(struct chunk_finder){find_chunk, sources});
	return sources;
}

void sources_destroy(struct sources *sources)
{
	struct open_source *entry, *next;

	DL_FOREACH (sources->entries, entry)
		entry->hashing.progress.cancel = true;
	chunk_server_destroy(sources->chunk_server);
	pool_destroy(sources->readers);
	hashers_destroy(sources->hashers);
	DL_FOREACH_SAFE (sources->entries, entry, next)
		close_entry(sources, entry);
	free(sources->url);
	free(sources);
}
