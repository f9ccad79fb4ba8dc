#include "worker/engines/engine_stats.h"
#include "base/text.h"

#include <jansson.h>
#include <string.h>
#include <sys/param.h>

#define PERIOD (250 * MILLISECOND)
#define ENGINE_SILENCE (30 * SECOND)
#define SLOWEST_RATE 0.001
#define MAX_MEMORY 0x1p50

static void on_data(void *context, const char *data, size_t size)
{
	struct engine_stats *stats = context;

	size = MIN(size, sizeof(stats->reply) - stats->reply_size);
	memcpy(stats->reply + stats->reply_size, data, size);
	stats->reply_size += size;
}

static double number(const json_t *health, const char *name)
{
	double value = json_number_value(json_object_get(health, name));

	return MIN(MAX(value, 0), INT32_MAX);
}

static kvy_duration time_for(double tokens, double rate)
{
	return (kvy_duration)MIN(tokens / rate * SECOND, (double)HOUR);
}

/* What the engine chose and found when it loaded. An embedding model reports only this. */
static void take_setup(struct engine_stats *stats, const json_t *health)
{
	const char *cause = json_string_value(json_object_get(health, "no_reuse"));
	double bytes = json_number_value(json_object_get(health, "memory_bytes"));
	uint64_t memory = (uint64_t)MIN(MAX(bytes, 0), MAX_MEMORY);
	uint32_t context_tokens = (uint32_t)number(health, "context_tokens");
	bool snapshots = json_is_true(json_object_get(health, "snapshots"));
	char no_reuse[sizeof(stats->no_reuse)];

	snprintf(no_reuse, sizeof(no_reuse), "%s", cause ? cause : "");
	text_make_utf8(no_reuse);
	text_make_printable(no_reuse);
	if (memory == stats->memory && context_tokens == stats->context_tokens &&
	    snapshots == stats->load.snapshots && strcmp(no_reuse, stats->no_reuse) == 0)
		return;
	stats->memory = memory;
	stats->context_tokens = context_tokens;
	stats->load.snapshots = snapshots;
	memcpy(stats->no_reuse, no_reuse, sizeof(no_reuse));
	stats->reported(stats->context);
}

static void on_health(void *context, unsigned status, UNUSED const char *failure)
{
	struct engine_stats *stats = context;
	json_t *health = json_loadb(stats->reply, stats->reply_size, 0, NULL);
	double rate = number(health, "prefill_tokens_per_second");
	double block_tokens = number(health, "block_tokens");
	Kvy__Load *load = &stats->load;
	bool first = load->tokens_per_second == 0;

	stats->call = NULL;
	if (rate >= SLOWEST_RATE && block_tokens >= 1) {
		load->tokens_per_second = (float)rate;
		load->tokens_per_byte = (float)number(health, "tokens_per_byte");
		load->token_bytes = (uint32_t)(number(health, "block_bytes") / block_tokens);
		load->request_ms = (uint32_t)number(health, "request_ms");
		stats->recompute = (struct recompute){(uint64_t)number(health, "block_bytes"),
		                                      time_for(block_tokens, rate)};
		stats->busy_until = clock_now() + time_for(number(health, "backlog_tokens"), rate);
		if (first)
			stats->host->changed(stats->host->context);
	}
	if (health && status == 200)
		take_setup(stats, health);
	json_decref(health);
}

static void ask_engine(struct engine_stats *stats)
{
	const struct http_call_spec spec = {
		.url = "http://engine/health",
		.unix_socket = stats->socket,
		.silence = ENGINE_SILENCE,
		.data = on_data,
		.end = on_health,
		.context = stats,
	};

	if (stats->call || !stats->socket)
		return;
	stats->reply_size = 0;
	stats->call = http_call_start(stats->http, &spec);
}

static void tick(void *context)
{
	struct engine_stats *stats = context;

	stats->ticking = stats->load.requests > 0;
	if (stats->ticking)
		timer_once(stats->timer, PERIOD);
	ask_engine(stats);
	stats->host->changed(stats->host->context);
}

void engine_stats_init(struct engine_stats *stats, const struct replica_host *host,
                       struct http_client *http)
{
	*stats = (struct engine_stats){.host = host,
	                               .http = http,
	                               .load = KVY__LOAD__INIT,
	                               .timer = timer_new(host->loop, tick, stats)};
}

void engine_stats_finish(struct engine_stats *stats)
{
	http_call_cancel(stats->call);
	timer_free(stats->timer);
}

void engine_stats_watch(struct engine_stats *stats, const struct launch *engine)
{
	http_call_cancel(stats->call);
	stats->call = NULL;
	stats->socket = engine ? engine->unix_socket : NULL;
	ask_engine(stats);
}

void engine_stats_count(struct engine_stats *stats, unsigned requests, kvy_duration prefill)
{
	stats->load.requests = requests;
	stats->busy_until = requests ? MAX(stats->busy_until, clock_now()) + prefill : 0;
	if (!stats->ticking)
		timer_once(stats->timer, PERIOD);
	stats->ticking = true;
}

Kvy__Load *engine_stats_report(struct engine_stats *stats)
{
	kvy_duration backlog = stats->busy_until - clock_now();

	stats->load.backlog_ms = (uint32_t)(MIN(MAX(backlog, 0), HOUR) / MILLISECOND);
	return &stats->load;
}
