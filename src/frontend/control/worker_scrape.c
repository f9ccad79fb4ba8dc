#include "frontend/control/worker_scrape.h"
#include "frontend/observe/monitor.h"

#define TIMEOUT (3 * SECOND) /* well inside Prometheus's usual timeout */
#define MAX_READINGS_AGE (10 * SECOND)
#define MAX_OPEN_CALLS 256

struct scrape_call {
	const struct node *node;
	struct stream *stream;
	kvy_time asked, heard;
	struct worker_readings readings;
	UT_hash_handle hh;
};

static struct scrape_call *find(const struct node *node)
{
	struct scrape_call *answer;

	HASH_FIND_PTR(node->frontend->monitor->answers, &node, answer);
	return answer;
}

static void forget(struct worker_readings *readings)
{
	samples_finish(&readings->samples);
	message_free(readings->message);
	readings->message = NULL;
}

static void on_message(void *context, void *data, size_t size)
{
	struct scrape_call *answer = context;
	struct worker_readings *readings = &answer->readings;

	forget(readings);
	readings->message = message_unpack(&kvy__metrics__descriptor, data, size);
	if (readings->message)
		samples_take(&readings->samples, readings->message);
	answer->heard = clock_now();
	free(data);
}

static void on_ended(void *context, UNUSED enum stream_result result, UNUSED const char *error)
{
	struct scrape_call *answer = context;

	answer->stream = NULL;
	if (--answer->node->frontend->monitor->open_calls == 0)
		frontend_changed(answer->node->frontend);
}

static void ask(struct scrape_call *answer)
{
	static const struct stream_handlers handlers = {.message = on_message, .ended = on_ended};
	struct frontend *frontend = answer->node->frontend;

	frontend->monitor->open_calls++;
	answer->asked = clock_now();
	answer->stream = stream_open(frontend->bus, answer->node->name, KVY__METHOD__METHOD_METRICS,
	                             &handlers, answer);
	stream_send(answer->stream, "", 0);
}

bool worker_scrape_poll(struct frontend *frontend, kvy_time started, kvy_duration max_age)
{
	struct monitor *monitor = frontend->monitor;
	bool whole = true;

	NODES_EACH (node, frontend) {
		struct scrape_call *answer = find(node);

		if (!node->online)
			continue;
		if (!answer) {
			answer = xcalloc(1, sizeof(*answer));
			answer->node = node;
			HASH_ADD_PTR(monitor->answers, node, answer);
		}
		if (!answer->stream && answer->asked >= started - max_age)
			continue;
		whole = false;
		if (!answer->stream && monitor->open_calls < MAX_OPEN_CALLS)
			ask(answer);
	}
	return whole || clock_now() - started > TIMEOUT;
}

const struct worker_readings *worker_scrape_readings(const struct node *node)
{
	const struct scrape_call *answer = node->online ? find(node) : NULL;

	return answer && answer->readings.message && clock_now() - answer->heard < MAX_READINGS_AGE
	               ? &answer->readings
	               : NULL;
}

void worker_scrape_finish(struct frontend *frontend)
{
	struct scrape_call *answer, *next;

	TABLE_DRAIN (frontend->monitor->answers, answer, next) {
		forget(&answer->readings);
		free(answer);
	}
}
