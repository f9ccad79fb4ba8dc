#include "checkpoint/chunk_client.h"
#include "base/log.h"
#include "base/units.h"
#include "checkpoint/chunk_server.h"
#include "link/channel.h"
#include "link/member.h"
#include "loop/pool.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define THREADS 16
#define MAX_QUEUED 64
#define CHUNK_TIME (5 * SECOND)
#define STALL_TIME (CHUNK_SERVER_WAIT + SECOND)
#define MAX_IDLE_LINKS 32
#define IDLE_TIME (5 * SECOND)
#define FIRST_BACKOFF (2 * SECOND)
#define MAX_BACKOFF (5 * MINUTE)

/* A connection between two chunks. */
struct idle_link {
	char *url;
	struct link link;
	struct idle_link *prev, *next;
};

/* A chunk server that has not delivered since it last failed. */
struct server_backoff {
	char *url;
	kvy_time failed, until;
	kvy_duration rest;
	struct server_backoff *prev, *next;
};

struct chunk_client {
	const struct settings *settings;
	struct pool *pool;
	struct idle_link *idle_links; /* oldest first, as are the backoffs */
	size_t idle_count;
	struct timer *sweep;
	struct server_backoff *backoffs;
	size_t backoff_count;
};

struct chunk_pull {
	struct chunk_client *chunk_client;
	char *url;
	struct chunk_ticket ticket;
	struct digest digest;
	size_t size;
	chunk_pulled *done; /* NULL once cancelled */
	void *context;
	kvy_time started;
	kvy_cancel *cancel;
	struct link link;
	void *data;
	const char *fault;
	struct error unreached;
};

static void drop_idle(struct chunk_client *chunk_client, struct idle_link *idle)
{
	DL_DELETE(chunk_client->idle_links, idle);
	chunk_client->idle_count--;
	link_finish(&idle->link);
	free(idle->url);
	free(idle);
}

static void drop_idle_links(void *context)
{
	struct chunk_client *chunk_client = context;

	while (chunk_client->idle_links)
		drop_idle(chunk_client, chunk_client->idle_links);
}

static void take_idle(struct chunk_client *chunk_client, struct chunk_pull *pull)
{
	struct idle_link *idle;

	link_init(&pull->link, -1);
	DL_FOREACH (chunk_client->idle_links, idle) {
		if (strcmp(idle->url, pull->url) == 0) {
			pull->link = idle->link;
			link_init(&idle->link, -1);
			drop_idle(chunk_client, idle);
			return;
		}
	}
}

static void keep_idle(struct chunk_client *chunk_client, struct chunk_pull *pull)
{
	struct idle_link *idle = xmalloc(sizeof(*idle));

	if (chunk_client->idle_count == MAX_IDLE_LINKS)
		drop_idle(chunk_client, chunk_client->idle_links);
	*idle = (struct idle_link){xstrdup(pull->url), .link = pull->link};
	link_init(&pull->link, -1);
	DL_APPEND(chunk_client->idle_links, idle);
	chunk_client->idle_count++;
	timer_once(chunk_client->sweep, IDLE_TIME);
}

static struct server_backoff *find_backoff(const struct chunk_client *chunk_client, const char *url)
{
	struct server_backoff *backoff;

	DL_FOREACH (chunk_client->backoffs, backoff)
		if (strcmp(backoff->url, url) == 0)
			break;
	return backoff;
}

static void drop_backoff(struct chunk_client *chunk_client, struct server_backoff *backoff)
{
	DL_DELETE(chunk_client->backoffs, backoff);
	chunk_client->backoff_count--;
	free(backoff->url);
	free(backoff);
}

static struct server_backoff *add_backoff(struct chunk_client *chunk_client, const char *url)
{
	struct server_backoff *backoff = xcalloc(1, sizeof(*backoff));

	if (chunk_client->backoff_count == CHUNK_CLIENT_MAX_AVOIDED)
		drop_backoff(chunk_client, chunk_client->backoffs);
	backoff->url = xstrdup(url);
	DL_APPEND(chunk_client->backoffs, backoff);
	chunk_client->backoff_count++;
	return backoff;
}

static void update_backoff(struct chunk_client *chunk_client, const struct chunk_pull *pull)
{
	struct server_backoff *backoff = find_backoff(chunk_client, pull->url);

	/* Those that were under way together count as one try. */
	if (backoff && pull->started < backoff->failed)
		return;
	if (!pull->fault) {
		if (backoff)
			drop_backoff(chunk_client, backoff);
		return;
	}
	if (!backoff)
		backoff = add_backoff(chunk_client, pull->url);
	backoff->rest = MIN(MAX(FIRST_BACKOFF, 2 * backoff->rest), MAX_BACKOFF);
	backoff->failed = clock_now();
	backoff->until = backoff->failed + backoff->rest;
	log_warn("staging without %s for %s: %s", pull->url, format_duration(backoff->rest).text,
	         pull->fault);
}

size_t chunk_client_avoided(const struct chunk_client *chunk_client,
                            char *urls[CHUNK_CLIENT_MAX_AVOIDED])
{
	const struct server_backoff *backoff;
	kvy_time now = clock_now();
	size_t count = 0;

	DL_FOREACH (chunk_client->backoffs, backoff)
		if (now < backoff->until)
			urls[count++] = backoff->url;
	return count;
}

static bool reach(struct chunk_pull *pull, const struct link_timeout *timeout)
{
	struct error *error = &pull->unreached;
	struct address address;

	if (channel_is_idle(&pull->link))
		return true;
	link_finish(&pull->link);
	if (!member_address(pull->url, pull->chunk_client->settings, &address, error) ||
	    channel_open(&pull->link, &address, timeout, error) != KVY_OK)
		return fail_within(error, "it cannot be reached");
	pull->link.frame_limit = sizeof(struct data_head);
	link_queue(&pull->link, FRAME_STAGING, KVY_OK, NULL, 0);
	return true;
}

static const char *fault_of(kvy_status status)
{
	return status == KVY_MISS_TIMEOUT ? "it is too slow" : "it broke the connection";
}

/* What went wrong, or NULL. */
static const char *exchange(struct chunk_pull *pull, const struct link_timeout *timeout)
{
	const struct chunk chunk = {.size = pull->size, .digest = &pull->digest};
	const struct iovec run = {pull->data, chunk.size};
	struct link *link = &pull->link;
	struct frame frame;

	if (!reach(pull, timeout))
		return pull->unreached.message;
	link_queue(link, FRAME_FETCH, KVY_OK, &pull->ticket, sizeof(pull->ticket));
	kvy_status status = channel_receive(link, &frame, timeout);
	if (status != KVY_OK)
		return fault_of(status);
	if (frame.type != FRAME_CHUNK || ((const struct data_head *)frame.body)->size != chunk.size)
		return "it does not have the chunk";
	status =
		channel_receive_payload(link, &(struct payload){&run, .left = chunk.size}, timeout);
	if (status != KVY_OK)
		return fault_of(status);
	return chunk_matches(&chunk, pull->data, chunk.size)
	               ? NULL
	               : "a chunk from it does not match its SHA-256";
}

static void run_pull(void *context)
{
	struct chunk_pull *pull = context;
	const struct link_timeout timeout = {clock_now() + CHUNK_TIME, STALL_TIME, pull->cancel};

	pull->fault = exchange(pull, &timeout);
}

static void destroy(struct chunk_pull *pull)
{
	link_finish(&pull->link);
	kvy_cancel_destroy(pull->cancel);
	free(pull->data);
	free(pull->url);
	free(pull);
}

static void on_pulled(void *context)
{
	struct chunk_pull *pull = context;
	void *data = NULL;

	if (pull->done) {
		update_backoff(pull->chunk_client, pull);
		if (!pull->fault) {
			keep_idle(pull->chunk_client, pull);
			data = pull->data;
			pull->data = NULL;
		}
		pull->done(pull->context, data);
	}
	destroy(pull);
}

struct chunk_pull *chunk_pull_start(struct chunk_client *chunk_client, const char *url,
                                    const struct chunk_ticket *ticket, const struct chunk *chunk,
                                    chunk_pulled *done, void *context)
{
	struct chunk_pull *pull = xmalloc(sizeof(*pull));
	struct server_backoff *backoff = find_backoff(chunk_client, url);

	*pull = (struct chunk_pull){chunk_client,
	                            xstrdup(url),
	                            *ticket,
	                            *chunk->digest,
	                            chunk->size,
	                            done,
	                            context,
	                            clock_now(),
	                            kvy_cancel_create(),
	                            .data = xmalloc(chunk->size)};
	take_idle(chunk_client, pull);
	/* While this one finds out whether it has recovered, the others go on without it. */
	if (backoff)
		backoff->until = MAX(backoff->until, pull->started + CHUNK_TIME);
	if (pool_submit(chunk_client->pool, run_pull, on_pulled, pull))
		return pull;
	destroy(pull);
	return NULL;
}

void chunk_pull_cancel(struct chunk_pull *pull)
{
	pull->done = NULL;
	kvy_cancel_trigger(pull->cancel);
}

struct chunk_client *chunk_client_create(struct loop *loop, const struct settings *settings)
{
	struct chunk_client *chunk_client = xcalloc(1, sizeof(*chunk_client));

	chunk_client->settings = settings;
	chunk_client->pool = pool_create(loop, THREADS, MAX_QUEUED);
	chunk_client->sweep = timer_new(loop, drop_idle_links, chunk_client);
	return chunk_client;
}

void chunk_client_destroy(struct chunk_client *chunk_client)
{
	if (!chunk_client)
		return;
	pool_destroy(chunk_client->pool);
	drop_idle_links(chunk_client);
	while (chunk_client->backoffs)
		drop_backoff(chunk_client, chunk_client->backoffs);
	timer_free(chunk_client->sweep);
	free(chunk_client);
}
