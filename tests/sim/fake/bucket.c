#include "fake/bucket.h"
#include "base/message.h"
#include "base/table.h"
#include "bus/bucket.h"
#include "bus/high_water.h"
#include "catalogue.h"
#include "chance.h"
#include "check/check.h"
#include "describe.h"
#include "fake/bus.h"
#include "trace.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

#define MAX_ENTRIES 16384
#define ANSWER_TIMEOUT (2 * SECOND)
/* The real bucket looks before it creates a key. Two creations this close miss each other. */
#define CREATION_RACE (2 * MILLISECOND)

struct bucket {
	struct bus *bus;
	struct sim_host *host;
	bool interrupted;
	uint64_t fetched;
	struct sim_event handover;
};

struct late_write {
	struct sim_event landing;
	struct sim_host *writer;
	struct bucket_entry *entry;
	struct late_write *prev, *next;
};

enum jetstream_health jetstream_health;

static struct stored_entry *entries[MAX_ENTRIES + 1], *latest;
static uint64_t last_sequence, live_count;
static struct records keys; /* only to tell a key's kind and decode its values */
static struct late_write *late_writes;
static uint64_t handed[HOSTS], high_water[HOSTS];

static void forget(struct late_write *write)
{
	sim_cancel(&write->landing);
	DL_DELETE(late_writes, write);
	free(write->entry);
	free(write);
}

const struct stored_entry *jetstream_entry(uint64_t sequence)
{
	return sequence && sequence <= last_sequence ? entries[sequence] : NULL;
}

static struct stored_entry *latest_at(const char *key)
{
	struct stored_entry *entry;

	HASH_FIND_STR(latest, key, entry);
	return entry;
}

static struct stored_entry *live_at(const char *key)
{
	struct stored_entry *entry = latest_at(key);

	return entry && entry->live ? entry : NULL;
}

const struct stored_entry *jetstream_latest(enum record_kind kind, const char *name,
                                            const char *node)
{
	return latest_at(record_key_of(kind, name, node).text);
}

const void *jetstream_value(enum record_kind kind, const char *name, const char *node)
{
	const struct stored_entry *entry = jetstream_latest(kind, name, node);

	return entry && entry->live ? entry->value : NULL;
}

uint64_t jetstream_handed_to(const struct sim_host *host)
{
	return handed[host->number];
}

static uint64_t append(const struct sim_host *writer, const struct bucket_entry *given)
{
	struct stored_entry *entry = xmalloc(sizeof(*entry));
	struct stored_entry *earlier = latest_at(given->key);
	const struct record *record = records_at(&keys, given->key);
	struct error error;

	assert(record && last_sequence < MAX_ENTRIES);
	*entry = (struct stored_entry){
		.key = xstrdup(given->key),
		.sequence = ++last_sequence,
		.data = memcpy(xmalloc(given->size), given->data, given->size),
		.size = given->size,
		.kind = record->kind,
		.time = sim_now(),
		.live = true,
		.raced = earlier && earlier->live && !given->sequence,
		.earlier = earlier};
	if (!record_decode(record, entry->data, entry->size, &entry->value, &error))
		abort();
	live_count += !earlier || !earlier->live;
	if (earlier) {
		earlier->live = false;
		HASH_DEL(latest, earlier);
	}
	HASH_ADD_STR(latest, key, entry);
	entries[last_sequence] = entry;
	trace(writer, "writes %s", describe_entry(entry).text);
	check_record_written(writer, entry);
	return last_sequence;
}

static enum bucket_status compare_and_set(const struct sim_host *writer,
                                          const struct bucket_entry *entry, bool either_will_do,
                                          uint64_t *held)
{
	const struct stored_entry *found = live_at(entry->key);
	bool raced = either_will_do && !entry->sequence && found && !found->earlier &&
	             sim_now() - found->time < CREATION_RACE;

	if (!found && entry->sequence)
		return BUCKET_NOT_FOUND;
	if (!found || found->sequence == entry->sequence || raced) {
		*held = append(writer, entry);
		return BUCKET_OK;
	}
	/* The real bucket cannot tell its own write, whose reply was lost, from an equal one. */
	*held = found->sequence;
	return found->size == entry->size && memcmp(found->data, entry->data, entry->size) == 0
	               ? BUCKET_OK
	               : BUCKET_CONFLICT;
}

static struct bucket_entry *copy(const char *key, uint64_t sequence, const uint8_t *data,
                                 size_t size)
{
	struct bucket_entry *entry = xmalloc(sizeof(*entry) + size + strlen(key) + 1);
	uint8_t *bytes = memcpy(entry + 1, data, size);

	*entry = (struct bucket_entry){memcpy(bytes + size, key, strlen(key) + 1), sequence, bytes,
	                               size};
	return entry;
}

static void land(void *context)
{
	struct late_write *write = context;
	uint64_t held;

	compare_and_set(write->writer, write->entry, false, &held);
	forget(write);
}

static void land_later(struct sim_host *writer, const struct bucket_entry *entry)
{
	struct late_write *write = xmalloc(sizeof(*write));

	*write = (struct late_write){
		.landing = {.task = land, .context = write},
		.writer = writer,
		.entry = copy(entry->key, entry->sequence, entry->data, entry->size)};
	DL_APPEND(late_writes, write);
	sim_schedule(&write->landing, chance_between(0, 2 * ANSWER_TIMEOUT));
}

/* Takes the time of one request, and says whether JetStream got it. */
static enum bucket_status ask(struct bucket *bucket)
{
	const struct sim_host *host = bucket->host;

	if (bucket->interrupted || !bus_is_connected(bucket->bus))
		return BUCKET_UNREACHABLE;
	if (host->link != LINK_UP || host->split || jetstream_health == JETSTREAM_HUNG ||
	    chance_percent(host->loss_percent / 4)) {
		sim_block(ANSWER_TIMEOUT);
		return BUCKET_SILENT;
	}
	sim_block(chance_between(200 * MICROSECOND,
	                         (jetstream_health == JETSTREAM_SLOW ? 400 : 1) * MILLISECOND +
	                                 host->delay / 2));
	return BUCKET_OK;
}

bool jetstream_is_reached(struct bus *bus)
{
	return ask(&(struct bucket){bus, .host = nats_host_of(bus)}) == BUCKET_OK;
}

static void hand_over(void *context)
{
	struct bucket *bucket = context;

	handed[bucket->host->number] = bucket->fetched;
}

struct bucket *bucket_open(struct bus *bus, bucket_reader *read, void *context, struct error *error)
{
	struct sim_host *host = nats_host_of(bus);

	if (host->split || jetstream_health == JETSTREAM_HUNG) {
		error_format(error, "cannot open the JetStream bucket");
		return NULL;
	}
	for (uint64_t sequence = 1; sequence <= last_sequence; sequence++) {
		struct stored_entry *each = entries[sequence];
		const struct bucket_entry entry = {each->key, sequence, each->data, each->size};

		each->fetched_by |= (unsigned)each->live << host->number;
		if (each->live && !read(context, &entry, error))
			return NULL;
	}
	struct bucket *bucket = xmalloc(sizeof(*bucket));

	*bucket = (struct bucket){bus, host, .handover = {host, hand_over, .context = bucket}};
	handed[host->number] = last_sequence;
	return bucket;
}

void bucket_interrupt(struct bucket *bucket)
{
	bucket->interrupted = true;
}

void bucket_close(struct bucket *bucket)
{
	if (bucket)
		sim_cancel(&bucket->handover);
	free(bucket);
}

enum bucket_status bucket_inspect(struct bucket *bucket, struct bucket_state *state)
{
	enum bucket_status status = ask(bucket);

	if (status == BUCKET_OK)
		*state = (struct bucket_state){last_sequence, live_count};
	return status;
}

static enum bucket_status give(const struct stored_entry *found, struct bucket_entry **entry)
{
	if (!found || !found->live)
		return BUCKET_NOT_FOUND;
	*entry = copy(found->key, found->sequence, found->data, found->size);
	return BUCKET_OK;
}

enum bucket_status bucket_fetch(struct bucket *bucket, uint64_t sequence,
                                struct bucket_entry **entry)
{
	enum bucket_status status = ask(bucket);

	if (status != BUCKET_OK)
		return status;
	status = give(jetstream_entry(sequence), entry);
	/* Until the write that replaced an entry is fetched too, the mirror has the older value. */
	if (status == BUCKET_OK) {
		entries[sequence]->fetched_by |= 1U << bucket->host->number;
		bucket->fetched = sequence;
		sim_schedule(&bucket->handover, sim_blocked() + MILLISECOND);
	}
	return status;
}

enum bucket_status bucket_find(struct bucket *bucket, const char *key, struct bucket_entry **entry)
{
	enum bucket_status status = ask(bucket);

	return status == BUCKET_OK ? give(latest_at(key), entry) : status;
}

enum bucket_status bucket_write(struct bucket *bucket, const struct bucket_entry *entry,
                                bool either_will_do, uint64_t *held)
{
	enum bucket_status status = ask(bucket);
	uint64_t unheard;

	if (status == BUCKET_OK && jetstream_health == JETSTREAM_LOSSY && chance_percent(40)) {
		status = BUCKET_SILENT;
		sim_block(ANSWER_TIMEOUT);
		if (chance_percent(50))
			compare_and_set(bucket->host, entry, either_will_do, &unheard);
		else if (chance_percent(50))
			land_later(bucket->host, entry);
	}
	if (status != BUCKET_OK)
		return status;
	return jetstream_health == JETSTREAM_FULL
	               ? BUCKET_FULL
	               : compare_and_set(bucket->host, entry, either_will_do, held);
}

enum bucket_status bucket_erase(struct bucket *bucket, const char *key, uint64_t sequence)
{
	enum bucket_status status = ask(bucket);
	struct stored_entry *entry = live_at(key);

	if (status == BUCKET_OK && entry && entry->sequence <= sequence) {
		entry->live = false;
		live_count--;
		trace(bucket->host, "erases %s", describe_entry(entry).text);
	}
	return status;
}

bool high_water_load(UNUSED const char *directory, UNUSED const char *cluster, uint64_t *revision,
                     UNUSED struct error *error)
{
	*revision = high_water[sim_current()->number];
	return true;
}

bool high_water_save(UNUSED const char *directory, UNUSED const char *cluster, uint64_t revision,
                     UNUSED struct error *error)
{
	high_water[sim_current()->number] = revision;
	return true;
}
