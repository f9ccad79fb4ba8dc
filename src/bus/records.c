#include "bus/records.h"
#include "base/log.h"
#include "base/message.h"
#include "base/text.h"
#include "bus/internal.h"
#include "loop/mailbox.h"
#include "loop/pool.h"

#include <pthread.h>
#include <string.h>

#define BUCKET "kvyard"
/* A value's first byte. Alone, it marks a removed record: a KV delete cannot compare and set. */
#define FORMAT_VERSION 1
#define MAX_QUEUED_WRITES 4096
#define OPEN_PATIENCE (30 * SECOND)
#define RETRY_MS 100

static const struct {
	const char *prefix;
	const ProtobufCMessageDescriptor *type;
} kinds[RECORD_KINDS] = {
	[RECORD_TENANT] = {"tenant.", &kvy__tenant__descriptor},
	[RECORD_MODEL] = {"model.", &kvy__model__descriptor},
	[RECORD_JOB] = {"job.", &kvy__job__descriptor},
	[RECORD_NODE] = {"node.", &kvy__node__descriptor},
};

struct records {
	struct bus *bus;
	jsCtx *jetstream;
	kvStore *bucket;
	struct record *tables[RECORD_KINDS];
	uint64_t revisions[RECORD_KINDS];
	void (*changed)(void *context, enum record_kind kind); /* NULL while opening and closing */
	void *context;
	struct pool *writer;

	struct mailbox *news;
	kvWatcher *watcher; /* the watching thread's, once that runs */
	pthread_t watching;
	atomic_bool watch;
};

struct news {
	struct records *records;
	kvEntry *entry;
};

struct write {
	struct records *records;
	struct record *record;
	uint8_t *data;
	size_t size;
	uint64_t expected;
	uint64_t revision;
	kvEntry *found; /* what the bucket holds after a failure */
	enum write_result result;
	void (*done)(void *context, enum write_result result);
	void *context;
};

static char *key_of(enum record_kind kind, const char *name, const char *node)
{
	char *lower = text_lower(xstrdup(name));
	char *hex = text_hex(lower, strlen(lower));
	char *key = xformat("%s%s%s%s", kinds[kind].prefix, hex, node ? "." : "", node ? node : "");

	free(hex);
	free(lower);
	return key;
}

static struct record *record_at(struct records *records, enum record_kind kind, const char *key)
{
	struct record *record;

	HASH_FIND_STR(records->tables[kind], key, record);
	if (!record) {
		record = xcalloc(1, sizeof(*record));
		record->key = xstrdup(key);
		HASH_ADD_STR(records->tables[kind], key, record);
	}
	return record;
}

/* False for a value that this version cannot read, which is then neither used nor overwritten. */
static bool apply(struct records *records, const char *key, uint64_t revision, const uint8_t *data,
                  size_t size)
{
	enum record_kind kind = 0;

	while (strncmp(key, kinds[kind].prefix, strlen(kinds[kind].prefix)) != 0)
		if (++kind == RECORD_KINDS)
			return true;
	struct record *record = record_at(records, kind, key);
	if (revision <= record->revision)
		return true;
	void *value = NULL;
	if (size > 0 && data[0] != FORMAT_VERSION)
		return false;
	if (size > 1 && !(value = message_unpack(kinds[kind].type, data + 1, size - 1)))
		return false;
	message_free(record->value);
	record->value = value;
	record->revision = revision;
	if (revision > records->revisions[kind])
		records->revisions[kind] = revision;
	if (records->changed) {
		record->changed = clock_now();
		records->changed(records->context, kind);
	}
	return true;
}

static bool apply_entry(struct records *records, kvEntry *entry)
{
	bool read = apply(records, kvEntry_Key(entry), kvEntry_Revision(entry),
	                  kvEntry_Value(entry), (size_t)kvEntry_ValueLen(entry));

	if (!read)
		log_warn("the record %s is damaged, or from a newer kvyard", kvEntry_Key(entry));
	kvEntry_Destroy(entry);
	return read;
}

static void on_news(void *context)
{
	struct news *news = context;

	apply_entry(news->records, news->entry);
	free(news);
}

static void *watch(void *context)
{
	struct records *records = context;
	unsigned reconnections = records->bus->reconnections;

	while (records->watch) {
		kvEntry *entry = NULL;
		natsStatus status = kvWatcher_Next(&entry, records->watcher, RETRY_MS);

		if (entry) {
			struct news *news = xmalloc(sizeof(*news));

			*news = (struct news){records, entry};
			mailbox_post(records->news, on_news, news);
		}
		if ((status == NATS_OK || status == NATS_TIMEOUT) &&
		    reconnections == records->bus->reconnections)
			continue;
		/* The server may have forgotten the watcher. A new one replays every record. */
		reconnections = records->bus->reconnections;
		kvWatcher_Destroy(records->watcher);
		records->watcher = NULL;
		nats_Sleep(RETRY_MS);
		kvStore_WatchAll(&records->watcher, records->bucket, NULL);
	}
	return NULL;
}

static natsStatus open_bucket(struct records *records)
{
	kvy_time deadline = clock_now() + OPEN_PATIENCE;
	natsStatus status =
		natsConnection_JetStream(&records->jetstream, records->bus->connection, NULL);
	kvConfig config;

	kvConfig_Init(&config);
	config.Bucket = BUCKET;
	config.StorageType = js_FileStorage;
	while (records->jetstream && !records->bucket && clock_now() < deadline) {
		status = js_KeyValue(&records->bucket, records->jetstream, BUCKET);
		if (status == NATS_NOT_FOUND)
			status = js_CreateKeyValue(&records->bucket, records->jetstream, &config);
		if (status != NATS_OK)
			nats_Sleep(RETRY_MS);
	}
	return status == NATS_OK ? kvStore_WatchAll(&records->watcher, records->bucket, NULL)
	                         : status;
}

static bool fill(struct records *records, struct error *error)
{
	natsStatus status = open_bucket(records);
	kvEntry *entry = NULL;

	while (status == NATS_OK) {
		status = kvWatcher_Next(&entry, records->watcher, OPEN_PATIENCE / MILLISECOND);
		if (status == NATS_OK && !entry)
			return true;
		if (status == NATS_OK && !apply_entry(records, entry))
			return fail(error, "JetStream holds state that kvyard " KVYARD_VERSION
			                   " cannot read");
	}
	return fail(error,
	            "cannot open the JetStream bucket '" BUCKET "': %s; is JetStream enabled?",
	            natsStatus_GetText(status));
}

struct records *records_open(struct bus *bus, void (*changed)(void *context, enum record_kind kind),
                             void *context, struct error *error)
{
	struct records *records = xcalloc(1, sizeof(*records));

	records->bus = bus;
	records->news = mailbox_create(bus->loop);
	records->writer = pool_create(bus->loop, 1, MAX_QUEUED_WRITES);
	if (!fill(records, error)) {
		records_close(records);
		return NULL;
	}
	records->changed = changed;
	records->context = context;
	records->watch = true;
	if (pthread_create(&records->watching, NULL, watch, records) != 0)
		abort();
	return records;
}

void records_close(struct records *records)
{
	if (!records)
		return;
	records->changed = NULL;
	/* Otherwise the watcher would wait for a server to say goodbye to. */
	if (!bus_is_connected(records->bus))
		natsConnection_Close(records->bus->connection);
	if (atomic_exchange(&records->watch, false))
		pthread_join(records->watching, NULL);
	pool_destroy(records->writer);
	mailbox_destroy(records->news);
	kvWatcher_Destroy(records->watcher);
	kvStore_Destroy(records->bucket);
	jsCtx_Destroy(records->jetstream);
	for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++) {
		struct record *record, *next;

		TABLE_DRAIN (records->tables[kind], record, next) {
			message_free(record->value);
			free(record->key);
			free(record);
		}
	}
	free(records);
}

const struct record *records_find(const struct records *records, enum record_kind kind,
                                  const char *name, const char *node)
{
	char *key = key_of(kind, name, node);
	struct record *record;

	HASH_FIND_STR(records->tables[kind], key, record);
	free(key);
	return record;
}

void *records_value(const struct records *records, enum record_kind kind, const char *name,
                    const char *node)
{
	const struct record *record = records_find(records, kind, name, node);

	return record ? record->value : NULL;
}

size_t records_count(const struct records *records, enum record_kind kind)
{
	size_t count = 0;

	RECORDS_EACH (record, records, kind)
		count++;
	return count;
}

uint64_t records_revision(const struct records *records, enum record_kind kind)
{
	return records->revisions[kind];
}

const struct record *records_next(const struct records *records, enum record_kind kind,
                                  const struct record *after)
{
	const struct record *record = after ? after->hh.next : records->tables[kind];

	while (record && !record->value)
		record = record->hh.next;
	return record;
}

static void store(void *context)
{
	struct write *write = context;
	kvStore *bucket = write->records->bucket;

	if (!bus_is_connected(write->records->bus))
		return;
	if (kvStore_Update(&write->revision, bucket, write->record->key, write->data,
	                   (int)write->size, write->expected) == NATS_OK) {
		write->result = WRITE_DONE;
		return;
	}
	/* A conflict is a plain error in nats.c, and a lost reply may hide a success: look. */
	if (kvStore_Get(&write->found, bucket, write->record->key) != NATS_OK ||
	    kvEntry_Revision(write->found) == write->expected)
		return;
	bool ours = (size_t)kvEntry_ValueLen(write->found) == write->size &&
	            memcmp(kvEntry_Value(write->found), write->data, write->size) == 0;
	write->result = ours ? WRITE_DONE : WRITE_CONFLICT;
}

static void on_stored(void *context)
{
	struct write *write = context;
	struct records *records = write->records;

	write->record->writing--;
	if (write->found)
		apply_entry(records, write->found);
	else if (write->result == WRITE_DONE)
		apply(records, write->record->key, write->revision, write->data, write->size);
	if (write->done)
		write->done(write->context, write->result);
	free(write->data);
	free(write);
}

void records_write(struct records *records, enum record_kind kind, const char *name,
                   const char *node, const void *value,
                   void (*done)(void *context, enum write_result result), void *context)
{
	struct write *write = xmalloc(sizeof(*write));
	size_t size = 1 + (value ? protobuf_c_message_get_packed_size(value) : 0);
	char *key = key_of(kind, name, node);
	struct record *record = record_at(records, kind, key);

	free(key);
	*write = (struct write){.records = records,
	                        .record = record,
	                        .data = xmalloc(size),
	                        .size = size,
	                        .expected = record->revision,
	                        .result = WRITE_FAILED,
	                        .done = done,
	                        .context = context};
	write->data[0] = FORMAT_VERSION;
	if (value)
		protobuf_c_message_pack(value, write->data + 1);
	record->writing++;
	if (!pool_submit(records->writer, store, on_stored, write))
		mailbox_post(records->news, on_stored, write);
}
