/*
 * The mirror follows the bucket's stream by sequence number, so it is always a state that the
 * bucket has been in. A watcher is used only to fill it: after a server restart one can miss
 * changes, and nats.c 3.4 can crash when that one is destroyed. Whatever befalls JetStream, the
 * mirror keeps what it has, so that loaded models go on answering.
 */
#include "bus/mirror.h"
#include "base/log.h"
#include "base/message.h"
#include "bus/follower.h"
#include "bus/high_water.h"
#include "bus/sweep.h"
#include "bus/transport.h"
#include "loop/mailbox.h"
#include "loop/pool.h"
#include "records/witnesses.h"

#include <assert.h>
#include <inttypes.h>

#define MAX_QUEUED_WRITES 4096
#define POLL_PERIOD (100 * MILLISECOND)
/* Reads that fail for less than this are no trouble: a new leader may have yet to apply its log. */
#define READ_GRACE (2 * SECOND)
#define PROBE_PERIOD (500 * MILLISECOND)

static const char unreachable[] = "the frontend has lost its connection to NATS";
static const char silent[] = "JetStream is not answering; check that most of the NATS servers are "
			     "running, and restart any whose disk has been full or has failed";
static const char full[] = "JetStream's storage is full; make room, then restart the NATS server";
static const char failing[] = "JetStream answers with errors; see the NATS server's log";
static const char lost[] = "JetStream has lost records: it was wiped, or went back in time; "
			   "restore a backup (docs/backup.md)";

struct mirror {
	struct bus *bus;
	struct records records;
	mirror_watcher *watcher; /* NULL while opening and closing */
	void *context;
	struct pool *thread;      /* one, so that writes and reads keep their order */
	struct follower follower; /* that thread's, but for its bucket and origin, which stay */
	struct mailbox *from_thread;
	unsigned writes; /* under way */

	/* One poll at a time, each followed by a sweep if there is need. */
	struct timer *poll_timer;
	struct {
		kvy_time started;
		enum bucket_status status;
		struct bucket_state state;
	} poll;
	struct sweep sweep;

	enum bucket_status read_status, write_status; /* of the last of each */
	kvy_time read_failing_since, gone_since, probe_due;
	struct witnesses witnesses;
	bool workers_are_ahead;
	const char *trouble;
};

struct mirror_change {
	struct mirror *mirror;
	struct bucket_entry *entry;
};

struct mirror_write {
	struct mirror *mirror;
	struct record *record;
	uint8_t *data;
	size_t size;
	uint64_t expected; /* a sequence number */
	bool replaces_tombstone;

	bool tried;
	enum bucket_status status;
	void (*done)(void *context, enum write_result result);
	void *context;
};

/* False for a value that this version cannot read, which is then neither used nor overwritten. */
static bool apply(struct mirror *mirror, const struct bucket_entry *entry, struct error *error)
{
	struct record *record = records_at(&mirror->records, entry->key);
	uint64_t revision = mirror->follower.origin + entry->sequence;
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

static void on_change(void *context)
{
	struct mirror_change *change = context;
	struct error error;

	if (!apply(change->mirror, change->entry, &error))
		log_warn("%s", error.message);
	free(change->entry);
	free(change);
}

static void post_change(void *context, struct bucket_entry *entry)
{
	struct mirror *mirror = context;
	struct mirror_change *change = xmalloc(sizeof(*change));

	*change = (struct mirror_change){mirror, entry};
	mailbox_post(mirror->from_thread, on_change, change);
}

static const char *find_trouble(const struct mirror *mirror)
{
	kvy_time due = clock_now() - READ_GRACE;
	enum bucket_status status =
		mirror->read_failing_since <= due ? mirror->read_status : BUCKET_OK;

	if ((status == BUCKET_GONE && mirror->gone_since <= due) || mirror->sweep.found_loss ||
	    mirror->workers_are_ahead)
		return lost;
	/* nats-server turns JetStream off when its disk fills, so the first cause is the one to
	 * keep. */
	if (status == BUCKET_OK || mirror->write_status == BUCKET_FULL)
		status = mirror->write_status;
	switch (status) {
	case BUCKET_OK:
		return NULL;
	case BUCKET_UNREACHABLE:
		return unreachable;
	case BUCKET_FULL:
		return full;
	case BUCKET_FAILING:
		return failing;
	default:
		return silent;
	}
}

static void update_trouble(struct mirror *mirror)
{
	const char *trouble = find_trouble(mirror);

	if (trouble == mirror->trouble)
		return;
	if (trouble)
		log_warn("nothing can be changed or loaded: %s", trouble);
	else
		log_info("JetStream works again");
	mirror->trouble = trouble;
}

const char *mirror_trouble(const struct mirror *mirror)
{
	return bus_is_connected(mirror->bus) ? mirror->trouble : unreachable;
}

static void on_stored(void *context)
{
	struct mirror_write *write = context;
	struct mirror *mirror = write->mirror;
	struct record *record = write->record;
	enum write_result result = WRITE_FAILED;

	if (write->tried && (write->status == BUCKET_OK || write->status == BUCKET_CONFLICT))
		result = write->status == BUCKET_OK ? WRITE_DONE : WRITE_CONFLICT;
	if (write->tried) {
		/* Not every server of three can say why they are silent. */
		if (mirror->write_status != BUCKET_FULL || write->status != BUCKET_SILENT)
			mirror->write_status = result == WRITE_FAILED ? write->status : BUCKET_OK;
		update_trouble(mirror);
	}
	record->writing--;
	mirror->writes--;
	if (result != WRITE_FAILED && mirror->watcher)
		mirror->watcher(mirror->context, record, NULL);
	if (!record->revision && !record->writing)
		records_forget(&mirror->records, record);
	if (write->done)
		write->done(write->context, result);
	free(write->data);
	free(write);
}

static void store(void *context)
{
	struct mirror_write *write = context;
	const struct bucket_entry entry = {write->record->key, write->expected, write->data,
	                                   write->size};

	write->status = follower_write(&write->mirror->follower, entry, write->replaces_tombstone);
	write->tried = true;
	mailbox_post(write->mirror->from_thread, on_stored, write);
}

static struct mirror_write *prepare_write(struct mirror *mirror, struct record_key key,
                                          const void *value)
{
	struct mirror_write *write = xmalloc(sizeof(*write));
	struct record *record = records_at(&mirror->records, key.text);

	assert(record);
	*write = (struct mirror_write){
		.mirror = mirror,
		.record = record,
		.expected = record->revision ? record->revision - mirror->follower.origin : 0,
		.replaces_tombstone = record->revision && !record->value,
	};
	write->data = record_encode(value, &write->size);
	record->writing++;
	mirror->writes++;
	return write;
}

void mirror_write(struct mirror *mirror, enum record_kind kind, const char *name, const char *node,
                  const void *value, void (*done)(void *context, enum write_result result),
                  void *context)
{
	struct mirror_write *write = prepare_write(mirror, record_key_of(kind, name, node), value);

	write->done = done;
	write->context = context;
	if (mirror_trouble(mirror) || !mirror->thread ||
	    !pool_submit(mirror->thread, store, NULL, write))
		mailbox_post(mirror->from_thread, on_stored, write);
}

/* Only a write shows that writes work again. This one changes nothing. */
static void probe(struct mirror *mirror)
{
	struct mirror_write *write =
		prepare_write(mirror, record_key_of(RECORD_ORIGIN, ORIGIN_RECORD, NULL),
	                      records_value(&mirror->records, RECORD_ORIGIN, ORIGIN_RECORD, NULL));

	mirror->probe_due = clock_now() + PROBE_PERIOD;
	if (!pool_submit(mirror->thread, store, NULL, write))
		on_stored(write);
}

void mirror_witness(struct mirror *mirror, const char *node, uint64_t revision)
{
	witnesses_hear(&mirror->witnesses, node, revision, clock_now());
}

static void judge_witnesses(struct mirror *mirror)
{
	uint64_t high_water = records_high_water(&mirror->records);
	const struct witness_report report =
		witnesses_judge(&mirror->witnesses, high_water, mirror->poll.started);

	if (report.is_news)
		log_warn("node %s has seen revision %" PRIu64 ", and the records end at %" PRIu64
		         ". If so, %s",
		         report.node, report.revision, high_water, lost);
	mirror->workers_are_ahead = report.is_majority;
}

static void run_sweep(void *context)
{
	struct mirror *mirror = context;

	sweep_run(&mirror->sweep, mirror->follower.bucket);
}

static void on_swept(void *context)
{
	struct mirror *mirror = context;

	sweep_end(&mirror->sweep, clock_now());
	timer_once(mirror->poll_timer, POLL_PERIOD);
}

static void on_polled(void *context)
{
	struct mirror *mirror = context;
	bool is_current = mirror->poll.status == BUCKET_OK;

	if (!mirror->thread)
		return;
	if (mirror->read_status == BUCKET_OK)
		mirror->read_failing_since = mirror->poll.started;
	if (mirror->read_status != BUCKET_GONE)
		mirror->gone_since = mirror->poll.started;
	mirror->read_status = mirror->poll.status;
	if (is_current)
		judge_witnesses(mirror);
	update_trouble(mirror);
	/* A write under way may add a key that the bucket does not count yet. */
	if (!is_current || mirror->writes ||
	    !sweep_begin(&mirror->sweep, mirror->poll.state, clock_now()))
		timer_once(mirror->poll_timer, POLL_PERIOD);
	else if (!pool_submit(mirror->thread, run_sweep, on_swept, mirror))
		on_swept(mirror);
	if (is_current && mirror->write_status != BUCKET_OK && !mirror->writes &&
	    clock_now() >= mirror->probe_due)
		probe(mirror);
}

static void poll_bucket(void *context)
{
	struct mirror *mirror = context;

	mirror->poll.started = clock_now();
	mirror->poll.status = follower_sync(&mirror->follower, &mirror->poll.state);
	mailbox_post(mirror->from_thread, on_polled, mirror);
}

static void on_poll_due(void *context)
{
	struct mirror *mirror = context;

	if (!pool_submit(mirror->thread, poll_bucket, NULL, mirror))
		timer_once(mirror->poll_timer, POLL_PERIOD);
}

static bool fill(void *context, const struct bucket_entry *entry, struct error *error)
{
	struct mirror *mirror = context;

	follower_note(&mirror->follower, entry);
	return apply(mirror, entry, error);
}

static void adopt_origin(struct mirror *mirror)
{
	const Kvy__Origin *record =
		records_value(&mirror->records, RECORD_ORIGIN, ORIGIN_RECORD, NULL);
	uint64_t origin = record ? record->revision : 0;

	for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++) {
		mirror->records.revisions[kind] += origin;
		for (struct record *each = mirror->records.tables[kind]; each; each = each->hh.next)
			each->revision += origin;
	}
	mirror->follower.origin = origin;
	mirror->sweep.origin = origin;
}

struct mirror *mirror_open(struct bus *bus, mirror_watcher *watcher, void *context,
                           struct error *error)
{
	struct mirror *mirror = xcalloc(1, sizeof(*mirror));

	mirror->bus = bus;
	mirror->from_thread = mailbox_create(bus_loop(bus));
	mirror->thread = pool_create(bus_loop(bus), 1, MAX_QUEUED_WRITES);
	mirror->poll_timer = timer_new(bus_loop(bus), on_poll_due, mirror);
	mirror->follower = (struct follower){.deliver = post_change, .context = mirror};
	mirror->sweep = (struct sweep){.records = &mirror->records, .opened = clock_now()};
	mirror->follower.bucket = bucket_open(bus, fill, mirror, error);
	if (!mirror->follower.bucket) {
		mirror_close(mirror);
		return NULL;
	}
	adopt_origin(mirror);
	mirror->watcher = watcher;
	mirror->context = context;
	timer_once(mirror->poll_timer, POLL_PERIOD);
	return mirror;
}

bool mirror_keep_high_water(struct mirror *mirror, const char *directory, const char *cluster,
                            struct error *error)
{
	uint64_t found = records_high_water(&mirror->records);
	uint64_t seen;

	if (!high_water_load(directory, cluster, &seen, error))
		return false;
	if (found < seen)
		return fail(error,
		            "%s. This frontend saw revision %" PRIu64
		            ", and the records end at %" PRIu64
		            ". To go on with what is left, delete %s/" HIGH_WATER_FILE,
		            lost, seen, found, directory);
	mirror->follower.directory = directory;
	mirror->follower.cluster = cluster;
	mirror->follower.high_water = seen;
	return true;
}

void mirror_close(struct mirror *mirror)
{
	if (!mirror)
		return;
	mirror->watcher = NULL;
	/* Otherwise a request that is under way would wait out its timeout. */
	if (mirror->follower.bucket && mirror_trouble(mirror))
		bucket_interrupt(mirror->follower.bucket);
	pool_destroy(mirror->thread);
	mirror->thread = NULL;
	mailbox_destroy(mirror->from_thread);
	timer_free(mirror->poll_timer);
	bucket_close(mirror->follower.bucket);
	witnesses_finish(&mirror->witnesses);
	records_finish(&mirror->records);
	free(mirror);
}

const struct records *mirror_records(const struct mirror *mirror)
{
	return &mirror->records;
}
