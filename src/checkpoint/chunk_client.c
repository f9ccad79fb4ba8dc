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
#define MAX_SPARES 32
#define SPARE_TIME (5 * SECOND)
#define FIRST_REST (2 * SECOND)
#define LONGEST_REST (5 * MINUTE)

/* A connection between two chunks. */
struct spare {
	char *url;
	struct link link;
	struct spare *prev, *next;
};

/* A chunk server that has not delivered since it last failed. */
struct grudge {
	char *url;
	kvy_time failed, until;
	kvy_duration rest;
	struct grudge *prev, *next;
};

struct chunk_client {
	const struct settings *settings;
	struct pool *pool;
	struct spare *spares; /* oldest first, as are the grudges */
	size_t spare_count;
	struct timer *sweep;
	struct grudge *grudges;
	size_t grudge_count;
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

static void drop_spare(struct chunk_client *chunk_client, struct spare *spare)
{
	DL_DELETE(chunk_client->spares, spare);
	chunk_client->spare_count--;
	link_finish(&spare->link);
	free(spare->url);
	free(spare);
}

static void drop_spares(void *context)
{
	struct chunk_client *chunk_client = context;

	while (chunk_client->spares)
		drop_spare(chunk_client, chunk_client->spares);
}

static void take_spare(struct chunk_client *chunk_client, struct chunk_pull *borrowing)
{
	struct spare *spare;

	link_init(&borrowing->link, -1);
	DL_FOREACH (chunk_client->spares, spare) {
		if (strcmp(spare->url, borrowing->url) == 0) {
			borrowing->link = spare->link;
			link_init(&spare->link, -1);
			drop_spare(chunk_client, spare);
			return;
		}
	}
}

static void keep_spare(struct chunk_client *chunk_client, struct chunk_pull *borrowing)
{
	struct spare *spare = xmalloc(sizeof(*spare));

	if (chunk_client->spare_count == MAX_SPARES)
		drop_spare(chunk_client, chunk_client->spares);
	*spare = (struct spare){xstrdup(borrowing->url), .link = borrowing->link};
	link_init(&borrowing->link, -1);
	DL_APPEND(chunk_client->spares, spare);
	chunk_client->spare_count++;
	timer_once(chunk_client->sweep, SPARE_TIME);
}

static struct grudge *find_grudge(const struct chunk_client *chunk_client, const char *url)
{
	struct grudge *grudge;

	DL_FOREACH (chunk_client->grudges, grudge)
		if (strcmp(grudge->url, url) == 0)
			break;
	return grudge;
}

static void drop_grudge(struct chunk_client *chunk_client, struct grudge *grudge)
{
	DL_DELETE(chunk_client->grudges, grudge);
	chunk_client->grudge_count--;
	free(grudge->url);
	free(grudge);
}

static struct grudge *add_grudge(struct chunk_client *chunk_client, const char *url)
{
	struct grudge *grudge = xcalloc(1, sizeof(*grudge));

	if (chunk_client->grudge_count == CHUNK_CLIENT_MAX_AVOIDED)
		drop_grudge(chunk_client, chunk_client->grudges);
	grudge->url = xstrdup(url);
	DL_APPEND(chunk_client->grudges, grudge);
	chunk_client->grudge_count++;
	return grudge;
}

static void judge(struct chunk_client *chunk_client, const struct chunk_pull *borrowing)
{
	struct grudge *grudge = find_grudge(chunk_client, borrowing->url);

	/* Those that were under way together count as one try. */
	if (grudge && borrowing->started < grudge->failed)
		return;
	if (!borrowing->fault) {
		if (grudge)
			drop_grudge(chunk_client, grudge);
		return;
	}
	if (!grudge)
		grudge = add_grudge(chunk_client, borrowing->url);
	grudge->rest = MIN(MAX(FIRST_REST, 2 * grudge->rest), LONGEST_REST);
	grudge->failed = clock_now();
	grudge->until = grudge->failed + grudge->rest;
	log_warn("staging without %s for %s: %s", borrowing->url,
	         format_duration(grudge->rest).text, borrowing->fault);
}

size_t chunk_client_avoided(const struct chunk_client *chunk_client,
                            char *urls[CHUNK_CLIENT_MAX_AVOIDED])
{
	const struct grudge *grudge;
	kvy_time now = clock_now();
	size_t count = 0;

	DL_FOREACH (chunk_client->grudges, grudge)
		if (now < grudge->until)
			urls[count++] = grudge->url;
	return count;
}

static bool reach(struct chunk_pull *borrowing, const struct patience *patience)
{
	struct error *error = &borrowing->unreached;
	struct address address;

	if (channel_is_idle(&borrowing->link))
		return true;
	link_finish(&borrowing->link);
	if (!member_address(borrowing->url, borrowing->chunk_client->settings, &address, error) ||
	    channel_open(&borrowing->link, &address, patience, error) != KVY_OK)
		return fail_within(error, "it cannot be reached");
	borrowing->link.frame_limit = sizeof(struct data_head);
	link_queue(&borrowing->link, FRAME_STAGING, KVY_OK, NULL, 0);
	return true;
}

static const char *fault_of(kvy_status status)
{
	return status == KVY_MISS_TIMEOUT ? "it is too slow" : "it broke the connection";
}

/* What went wrong, or NULL. */
static const char *exchange(struct chunk_pull *borrowing, const struct patience *patience)
{
	const struct chunk chunk = {.size = borrowing->size, .digest = &borrowing->digest};
	const struct iovec run = {borrowing->data, chunk.size};
	struct link *link = &borrowing->link;
	struct frame frame;

	if (!reach(borrowing, patience))
		return borrowing->unreached.message;
	link_queue(link, FRAME_FETCH, KVY_OK, &borrowing->ticket, sizeof(borrowing->ticket));
	kvy_status status = channel_receive(link, &frame, patience);
	if (status != KVY_OK)
		return fault_of(status);
	if (frame.type != FRAME_CHUNK || ((const struct data_head *)frame.body)->size != chunk.size)
		return "it does not have the chunk";
	status = channel_receive_payload(link, &(struct payload){&run, .left = chunk.size},
	                                 patience);
	if (status != KVY_OK)
		return fault_of(status);
	return chunk_matches(&chunk, borrowing->data, chunk.size)
	               ? NULL
	               : "a chunk from it does not match its SHA-256";
}

static void borrow(void *context)
{
	struct chunk_pull *borrowing = context;
	const struct patience patience = {clock_now() + CHUNK_TIME, STALL_TIME, borrowing->cancel};

	borrowing->fault = exchange(borrowing, &patience);
}

static void destroy(struct chunk_pull *borrowing)
{
	link_finish(&borrowing->link);
	kvy_cancel_destroy(borrowing->cancel);
	free(borrowing->data);
	free(borrowing->url);
	free(borrowing);
}

static void on_borrowed(void *context)
{
	struct chunk_pull *borrowing = context;
	void *data = NULL;

	if (borrowing->done) {
		judge(borrowing->chunk_client, borrowing);
		if (!borrowing->fault) {
			keep_spare(borrowing->chunk_client, borrowing);
			data = borrowing->data;
			borrowing->data = NULL;
		}
		borrowing->done(borrowing->context, data);
	}
	destroy(borrowing);
}

struct chunk_pull *chunk_pull_start(struct chunk_client *chunk_client, const char *url,
                                    const struct chunk_ticket *ticket, const struct chunk *chunk,
                                    chunk_pulled *done, void *context)
{
	struct chunk_pull *borrowing = xmalloc(sizeof(*borrowing));
	struct grudge *grudge = find_grudge(chunk_client, url);

	*borrowing = (struct chunk_pull){chunk_client,
	                                 xstrdup(url),
	                                 *ticket,
	                                 *chunk->digest,
	                                 chunk->size,
	                                 done,
	                                 context,
	                                 clock_now(),
	                                 kvy_cancel_create(),
	                                 .data = xmalloc(chunk->size)};
	take_spare(chunk_client, borrowing);
	/* While this one finds out whether it has recovered, the others go on without it. */
	if (grudge)
		grudge->until = MAX(grudge->until, borrowing->started + CHUNK_TIME);
	if (pool_submit(chunk_client->pool, borrow, on_borrowed, borrowing))
		return borrowing;
	destroy(borrowing);
	return NULL;
}

void chunk_pull_cancel(struct chunk_pull *borrowing)
{
	borrowing->done = NULL;
	kvy_cancel_trigger(borrowing->cancel);
}

struct chunk_client *chunk_client_create(struct loop *loop, const struct settings *settings)
{
	struct chunk_client *chunk_client = xcalloc(1, sizeof(*chunk_client));

	chunk_client->settings = settings;
	chunk_client->pool = pool_create(loop, THREADS, MAX_QUEUED);
	chunk_client->sweep = timer_new(loop, drop_spares, chunk_client);
	return chunk_client;
}

void chunk_client_destroy(struct chunk_client *chunk_client)
{
	if (!chunk_client)
		return;
	pool_destroy(chunk_client->pool);
	drop_spares(chunk_client);
	while (chunk_client->grudges)
		drop_grudge(chunk_client, chunk_client->grudges);
	timer_free(chunk_client->sweep);
	free(chunk_client);
}
