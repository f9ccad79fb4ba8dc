#include "frontend/control/usage_store.h"
#include "base/log.h"
#include "base/units.h"
#include "bus/usage_stream.h"
#include "loop/pool.h"

#include <inttypes.h>

#define FLUSH_PERIOD (5 * SECOND)
/* So that "1m", meant as a month, does not erase the past. */
#define MIN_RETENTION (24 * HOUR)
#define MAX_QUERIES 16
/* Seconds by which a NATS server's clock may be behind a frontend's. */
#define CLOCK_SKEW (2 * SECONDS_AN_HOUR)

struct usage_store {
	struct control *control;
	struct ledger ledger;
	struct usage_stream *stream;
	struct pool *writer, *reader; /* two, so that a long query delays no flush */
	struct timer *flush_timer;
	bool is_flushing, is_failing;

	/* The writer's, during a flush. */
	struct ledger_copies copies;
	size_t stored; /* leading copies */
	bool is_prepared;
	kvy_duration retention; /* 0 once the stream has it */
	struct error error;
};

/* A frontend's name is new at every start, so nobody else writes these pages. */
static struct subject page_name(const struct usage_store *store, const struct ledger_copy *copy)
{
	struct subject name;

	snprintf(name.text, sizeof(name.text), "%s.%" PRIu64, store->control->cluster.name,
	         copy->number);
	return name;
}

static bool write_copy(struct usage_store *store, const struct ledger_copy *copy)
{
	const struct subject name = page_name(store, copy);

	return usage_stream_write(store->stream,
	                          &(struct usage_page){name.text, copy->data, copy->size},
	                          &store->error);
}

static void write_copies(void *context)
{
	struct usage_store *store = context;

	if (!store->is_prepared &&
	    !usage_stream_prepare(store->stream, store->retention, &store->error))
		return;
	store->retention = 0;
	while (store->stored < store->copies.count &&
	       write_copy(store, &store->copies.items[store->stored]))
		store->stored++;
	/* The stream may be what is missing. */
	store->is_prepared = store->stored == store->copies.count;
}

static void on_flushed(void *context)
{
	struct usage_store *store = context;

	for (size_t i = 0; i < store->stored; i++)
		ledger_note_stored(&store->ledger, &store->copies.items[i]);
	ledger_copies_finish(&store->copies);
	store->is_flushing = false;
	if (!store->is_prepared && !store->is_failing)
		log_warn("usage cannot be stored, and waits in this frontend's memory: %s",
		         store->error.message);
	else if (store->is_prepared && store->is_failing)
		log_info("usage is stored again");
	store->is_failing = !store->is_prepared;
}

/* False when there is nothing to do. */
static bool begin_flush(struct usage_store *store)
{
	store->copies = ledger_copy_unstored(&store->ledger);
	store->stored = 0;
	store->is_flushing = store->copies.count > 0 || store->retention;
	if (!store->is_flushing)
		ledger_copies_finish(&store->copies);
	return store->is_flushing;
}

static void flush(void *context)
{
	struct usage_store *store = context;

	if (store->is_flushing)
		return;
	ledger_trim(&store->ledger, usage_hour_of(clock_unix_ms() / 1000), clock_now());
	if (begin_flush(store))
		pool_submit(store->writer, write_copies, on_flushed, store);
}

struct usage_store *usage_store_create(struct control *control, struct error *error)
{
	kvy_duration retention = control->settings->usage_retention;

	if (retention && retention < MIN_RETENTION) {
		error_format(error,
		             "--usage-retention (KVYARD_USAGE_RETENTION) is %s, and must be at "
		             "least a day; write it in days, such as 90d",
		             format_duration(retention).text);
		return NULL;
	}
	struct usage_store *store = xmalloc(sizeof(*store));

	*store = (struct usage_store){
		.control = control,
		.stream = usage_stream_create(control->bus),
		.writer = pool_create(control->loop, 1, 1),
		.reader = pool_create(control->loop, 1, MAX_QUERIES),
		.flush_timer = timer_new(control->loop, flush, store),
		.retention = retention,
	};
	timer_every(store->flush_timer, FLUSH_PERIOD);
	flush(store);
	return store;
}

void usage_store_destroy(struct usage_store *store)
{
	if (!store)
		return;
	timer_free(store->flush_timer);
	pool_destroy(store->reader);
	pool_destroy(store->writer);
	if (begin_flush(store))
		write_copies(store);
	if (store->stored < store->copies.count)
		log_warn("the usage since the last that was stored is lost: %s",
		         store->error.message);
	ledger_copies_finish(&store->copies);
	ledger_finish(&store->ledger);
	usage_stream_destroy(store->stream);
	free(store);
}

bool usage_store_add(struct usage_store *store, const struct usage_entry *entry)
{
	return ledger_add(&store->ledger, entry, clock_now());
}

static bool take_page(void *context, const struct usage_page *page, struct error *error)
{
	struct usage_query *query = context;

	if (query->cancelled)
		return fail(error, "it was cancelled");
	return usage_report_add_page(&query->report, page->name, page->data, page->size, error);
}

/* Our own pages come first, since they are newer than their stored versions. */
static void run_query(void *context)
{
	struct usage_query *query = context;
	int64_t since = usage_hour_of(query->report.question.since) - (int64_t)CLOCK_SKEW;

	for (size_t i = 0; i < query->own.count && !query->failed; i++) {
		const struct ledger_copy *copy = &query->own.items[i];
		const struct subject name = page_name(query->store, copy);

		query->failed =
			!take_page(query, &(struct usage_page){name.text, copy->data, copy->size},
		                   &query->error);
	}
	ledger_copies_finish(&query->own);
	query->failed = query->failed || !usage_stream_read(query->store->stream, since, take_page,
	                                                    query, &query->error);
	if (query->failed)
		return;
	usage_report_sort(&query->report);
	query->prepare(query->context);
}

static void on_queried(void *context)
{
	struct usage_query *query = context;

	query->done(query->context);
}

bool usage_store_query(struct usage_store *store, struct usage_query *query)
{
	query->store = store;
	query->own = ledger_copy_all(&store->ledger);
	if (pool_submit(store->reader, run_query, on_queried, query))
		return true;
	ledger_copies_finish(&query->own);
	return false;
}
