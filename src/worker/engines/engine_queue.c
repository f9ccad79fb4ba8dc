#include "worker/engines/engine_queue.h"

#include <string.h>
#include <sys/param.h>

#define SPARE_SHARE 4 /* a quarter of a batch ends sooner than one request does */
#define PROBE_SILENCE (5 * SECOND)

unsigned engine_queue_capacity(unsigned capacity, unsigned in_flight, struct engine_queue queue)
{
	if (queue.waiting > 0)
		capacity = queue.running + MAX(queue.running / SPARE_SHARE, MIN_SPARE_REQUESTS);
	else
		capacity = MAX(capacity, 2 * in_flight);
	return MIN(capacity, MAX_CAPACITY);
}

/* A data-parallel engine has a series for each rank, so they are summed. */
static bool add_gauge(const char *line, const char *name, unsigned *sum)
{
	size_t length = strlen(name);

	if (strncmp(line, name, length) != 0 || (line[length] != '{' && line[length] != ' '))
		return false;
	const char *labels_end = strrchr(line, '}');
	double value = strtod(labels_end ? labels_end + 1 : line + length, NULL);

	if (value > 0)
		*sum = (unsigned)MIN(*sum + value, MAX_CAPACITY);
	return true;
}

static void on_data(void *context, const char *data, size_t size)
{
	struct queue_probe *probe = context;

	for (size_t i = 0; i < size; i++) {
		if (data[i] != '\n') {
			if (probe->line_size < sizeof(probe->line) - 1)
				probe->line[probe->line_size++] = data[i];
			continue;
		}
		probe->line[probe->line_size] = '\0';
		probe->line_size = 0;
		add_gauge(probe->line, probe->gauges->running, &probe->queue.running);
		probe->has_waiting |=
			add_gauge(probe->line, probe->gauges->waiting, &probe->queue.waiting);
	}
}

static void on_end(void *context, UNUSED unsigned status, const char *failure)
{
	struct queue_probe *probe = context;

	probe->call = NULL;
	if (!failure && probe->has_waiting)
		probe->read(probe->context, probe->queue);
}

void queue_probe_start(struct queue_probe *probe, const struct launch *engine,
                       struct http_client *http)
{
	const struct http_call_spec spec = {
		.silence = PROBE_SILENCE, .data = on_data, .end = on_end, .context = probe};

	if (probe->call || !engine->ops->gauges)
		return;
	*probe = (struct queue_probe){probe->read, probe->context, .gauges = engine->ops->gauges};
	probe->call = launch_call(engine, http, probe->gauges->path, spec);
}

void queue_probe_cancel(struct queue_probe *probe)
{
	http_call_cancel(probe->call);
	probe->call = NULL;
}
