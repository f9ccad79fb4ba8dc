#include "frontend/control/worker_scrape.h"
#include "base/message.h"

#define TIMEOUT (3 * SECOND) /* well inside Prometheus's usual timeout */
#define MAX_READINGS_AGE (10 * SECOND)
#define MAX_OPEN_CALLS 256

struct scrape_call {
	const struct node *node;
	struct control *control;
	struct stream *stream;
	kvy_time asked, heard;
	struct worker_readings readings;
	UT_hash_handle hh;
};

struct worker_scrape {
	struct scrape_call *calls;
	size_t open_calls;
};

struct worker_scrape *worker_scrape_create(void)
{
	return xcalloc(1, sizeof(struct worker_scrape));
}

static struct scrape_call *find(const struct worker_scrape *scrape, const struct node *node)
{
	struct scrape_call *call;

	HASH_FIND_PTR(scrape->calls, &node, call);
	return call;
}

static void forget(struct worker_readings *readings)
{
	samples_finish(&readings->samples);
	message_free(readings->message);
	readings->message = NULL;
}

static void on_message(void *context, void *data, size_t size)
{
	struct scrape_call *call = context;
	struct worker_readings *readings = &call->readings;

	forget(readings);
	readings->message = message_unpack(&kvy__metrics__descriptor, data, size);
	if (readings->message)
		samples_take(&readings->samples, readings->message);
	call->heard = clock_now();
	free(data);
}

static void on_ended(void *context, UNUSED enum stream_result result, UNUSED const char *error)
{
	struct scrape_call *call = context;

	call->stream = NULL;
	if (--call->control->worker_scrape->open_calls == 0)
		control_changed(call->control);
}

static void ask(struct scrape_call *call)
{
	static const struct stream_handlers handlers = {.message = on_message, .ended = on_ended};

	call->control->worker_scrape->open_calls++;
	call->asked = clock_now();
	call->stream = control_call(call->control, call->node, KVY__METHOD__METHOD_METRICS,
	                            &handlers, call);
	stream_send(call->stream, "", 0);
}

bool worker_scrape_poll(struct control *control, kvy_time started, kvy_duration max_age)
{
	struct worker_scrape *scrape = control->worker_scrape;
	bool whole = true;

	NODES_EACH (node, &control->cluster) {
		struct scrape_call *call = find(scrape, node);

		if (!node->online)
			continue;
		if (!call) {
			call = xcalloc(1, sizeof(*call));
			call->node = node;
			call->control = control;
			HASH_ADD_PTR(scrape->calls, node, call);
		}
		if (!call->stream && call->asked >= started - max_age)
			continue;
		whole = false;
		if (!call->stream && scrape->open_calls < MAX_OPEN_CALLS)
			ask(call);
	}
	return whole || clock_now() - started > TIMEOUT;
}

const struct worker_readings *worker_scrape_readings(const struct control *control,
                                                     const struct node *node)
{
	const struct scrape_call *call = node->online ? find(control->worker_scrape, node) : NULL;

	return call && call->readings.message && clock_now() - call->heard < MAX_READINGS_AGE
	               ? &call->readings
	               : NULL;
}

void worker_scrape_destroy(struct worker_scrape *scrape)
{
	struct scrape_call *call, *next;

	TABLE_DRAIN (scrape->calls, call, next) {
		forget(&call->readings);
		free(call);
	}
	free(scrape);
}
