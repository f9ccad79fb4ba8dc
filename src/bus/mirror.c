/*
 * The mirror follows the bucket's stream by sequence number, so it is always a state that the
 * bucket has been in. A watcher is used only to fill it: after a server restart one can miss
 * changes, and nats.c 3.4 can crash when that one is destroyed.
 */
#include "bus/mirror.h"
#include "base/log.h"
#include "base/message.h"
#include "bus/bucket.h"
#include "bus/internal.h"
#include "loop/mailbox.h"
#include "loop/pool.h"

#include <assert.h>

#define MAX_QUEUED_WRITES 4096
#define FOLLOW_PERIOD (100 * MILLISECOND)

struct mirror {
	struct bus *bus;
	struct bucket bucket;
	struct records records;
	uint64_t origin;         /* a revision is this plus a sequence number */
	mirror_watcher *watcher; /* NULL while opening and closing */
	void *context;
	struct pool *thread; /* one, so that writes and reads keep their order */
	uint64_t followed;   /* that thread's: the last sequence number that it has fetched */
	struct mailbox *news;
	struct timer *follow;
};

struct news {
	struct mirror *mirror;
	natsMsg *message;
};

struct write {
	struct mirror *mirror;
	struct record *record;
	uint8_t *data;
	size_t size;
	uint64_t expected; /* a sequence number */

	enum write_result result;
	void (*done)(void *context, enum write_result result);
	void *context;
};

/* False for a value that this version cannot read, which is then neither used nor overwritten. */
static bool apply(struct mirror *mirror, const struct bucket_entry *entry, struct error *error)
{
	struct record *record = records_at(&mirror->records, entry->key);
	uint64_t revision = mirror->origin + entry->sequence;
	void *value;

	if (!record || revision <= record->revision)
		return true;
	if (!record_decode(record, entry->data, entry->size, &value, error))
		return false;
	void *earlier = records_set(&mirror->records, record, value, revision,
	                            mirror->watcher ? clock_now() : 0);
	if (mirror->watcher)
		mirror->watcher(mirror->context, record, earlier);
	message_free(earlier);
	return true;
}

static void on_news(void *context)
{
	struct news *news = context;
	const struct bucket_entry entry = bucket_entry_of(news->message);
	struct error error;

	if (!apply(news->mirror, &entry, &error))
		log_warn("%s", error.message);
	natsMsg_Destroy(news->message);
	free(news);
}

/* Posts every change up to this sequence number. */
static bool catch_up(struct mirror *mirror, uint64_t last)
{
	for (; mirror->followed < last; mirror->followed++) {
		natsMsg *message = NULL;
		natsStatus status = bucket_fetch(&mirror->bucket, mirror->followed + 1, &message);

		if (status == NATS_NOT_FOUND)
			continue;
		if (status != NATS_OK)
			return false;
		struct news *news = xmalloc(sizeof(*news));
		*news = (struct news){mirror, message};
		mailbox_post(mirror->news, on_news, news);
	}
	return true;
}

static void follow(void *context)
{
	struct mirror *mirror = context;

	catch_up(mirror, bucket_last_sequence(&mirror->bucket));
}

static void on_followed(void *context)
{
	struct mirror *mirror = context;

	timer_once(mirror->follow, FOLLOW_PERIOD);
}

static void on_follow_due(void *context)
{
	struct mirror *mirror = context;

	if (!pool_submit(mirror->thread, follow, on_followed, mirror))
		on_followed(mirror);
}

static bool fill(void *context, const struct bucket_entry *entry, struct error *error)
{
	struct mirror *mirror = context;

	mirror->followed = entry->sequence;
	return apply(mirror, entry, error);
}

static void adopt_origin(struct mirror *mirror)
{
	const Kvy__Origin *origin =
		records_value(&mirror->records, RECORD_ORIGIN, ORIGIN_RECORD, NULL);

	mirror->origin = origin ? origin->revision : 0;
	for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++) {
		mirror->records.revisions[kind] += mirror->origin;
		for (struct record *each = mirror->records.tables[kind]; each; each = each->hh.next)
			each->revision += mirror->origin;
	}
}

struct mirror *mirror_open(struct bus *bus, mirror_watcher *watcher, void *context,
                           struct error *error)
{
	struct mirror *mirror = xcalloc(1, sizeof(*mirror));

	mirror->bus = bus;
	mirror->news = mailbox_create(bus->loop);
	mirror->thread = pool_create(bus->loop, 1, MAX_QUEUED_WRITES);
	mirror->follow = timer_new(bus->loop, on_follow_due, mirror);
	if (!bucket_open(&mirror->bucket, bus, fill, mirror, error)) {
		mirror_close(mirror);
		return NULL;
	}
	adopt_origin(mirror);
	mirror->watcher = watcher;
	mirror->context = context;
	on_followed(mirror);
	return mirror;
}

void mirror_close(struct mirror *mirror)
{
	if (!mirror)
		return;
	mirror->watcher = NULL;
	/* Otherwise a request that is under way would wait out its timeout. */
	if (!bus_is_connected(mirror->bus))
		natsConnection_Close(mirror->bus->connection);
	pool_destroy(mirror->thread);
	mailbox_destroy(mirror->news);
	timer_free(mirror->follow);
	bucket_close(&mirror->bucket);
	records_finish(&mirror->records);
	free(mirror);
}

const struct records *mirror_records(const struct mirror *mirror)
{
	return &mirror->records;
}

const char *mirror_trouble(const struct mirror *mirror)
{
	return bus_is_connected(mirror->bus) ? NULL
	                                     : "the frontend has lost its connection to NATS";
}

static void on_stored(void *context)
{
	struct write *write = context;

	write->record->writing--;
	if (write->result != WRITE_FAILED && write->mirror->watcher)
		write->mirror->watcher(write->mirror->context, write->record, NULL);
	if (write->done)
		write->done(write->context, write->result);
	free(write->data);
	free(write);
}

static void store(void *context)
{
	struct write *write = context;
	const struct bucket_entry entry = {write->record->key, write->expected, write->data,
	                                   write->size};
	uint64_t held = 0;
	/* Frontends that see the same need make the same job. */
	enum write_result result = bucket_write(&write->mirror->bucket, &entry,
	                                        write->record->kind == RECORD_JOB, &held);

	if (catch_up(write->mirror, held))
		write->result = result;
	mailbox_post(write->mirror->news, on_stored, write);
}

void mirror_write(struct mirror *mirror, enum record_kind kind, const char *name, const char *node,
                  const void *value, void (*done)(void *context, enum write_result result),
                  void *context)
{
	struct write *write = xmalloc(sizeof(*write));
	struct record *record = records_at(&mirror->records, record_key_of(kind, name, node).text);

	assert(record);
	*write =
		(struct write){.mirror = mirror,
	                       .record = record,
	                       .expected = record->revision ? record->revision - mirror->origin : 0,
	                       .result = WRITE_FAILED,
	                       .done = done,
	                       .context = context};
	write->data = record_encode(value, &write->size);
	record->writing++;
	if (!pool_submit(mirror->thread, store, NULL, write))
		mailbox_post(mirror->news, on_stored, write);
}
