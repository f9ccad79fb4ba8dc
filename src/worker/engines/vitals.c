#include "worker/engines/vitals.h"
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
	struct vitals *vitals = context;

	size = MIN(size, sizeof(vitals->reply) - vitals->reply_size);
	memcpy(vitals->reply + vitals->reply_size, data, size);
	vitals->reply_size += size;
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
static void take_setup(struct vitals *vitals, const json_t *health)
{
	const char *cause = json_string_value(json_object_get(health, "no_reuse"));
	double bytes = json_number_value(json_object_get(health, "memory_bytes"));
	uint64_t memory = (uint64_t)MIN(MAX(bytes, 0), MAX_MEMORY);
	uint32_t context_tokens = (uint32_t)number(health, "context_tokens");
	bool snapshots = json_is_true(json_object_get(health, "snapshots"));
	char no_reuse[sizeof(vitals->no_reuse)];

	snprintf(no_reuse, sizeof(no_reuse), "%s", cause ? cause : "");
	text_make_utf8(no_reuse);
	text_make_printable(no_reuse);
	if (memory == vitals->memory && context_tokens == vitals->context_tokens &&
	    snapshots == vitals->load.snapshots && strcmp(no_reuse, vitals->no_reuse) == 0)
		return;
	vitals->memory = memory;
	vitals->context_tokens = context_tokens;
	vitals->load.snapshots = snapshots;
	memcpy(vitals->no_reuse, no_reuse, sizeof(no_reuse));
	vitals->reported(vitals->context);
}

static void on_health(void *context, unsigned status, UNUSED const char *failure)
{
	struct vitals *vitals = context;
	json_t *health = json_loadb(vitals->reply, vitals->reply_size, 0, NULL);
	double rate = number(health, "prefill_tokens_per_second");
	double block_tokens = number(health, "block_tokens");
	Kvy__Load *load = &vitals->load;
	bool first = load->tokens_per_second == 0;

	vitals->call = NULL;
	if (rate >= SLOWEST_RATE && block_tokens >= 1) {
		load->tokens_per_second = (float)rate;
		load->tokens_per_byte = (float)number(health, "tokens_per_byte");
		load->token_bytes = (uint32_t)(number(health, "block_bytes") / block_tokens);
		load->request_ms = (uint32_t)number(health, "request_ms");
		vitals->recompute = (struct recompute){(uint64_t)number(health, "block_bytes"),
		                                       time_for(block_tokens, rate)};
		vitals->busy_until = clock_now() + time_for(number(health, "backlog_tokens"), rate);
		if (first)
			vitals->host->changed(vitals->host->context);
	}
	if (health && status == 200)
		take_setup(vitals, health);
	json_decref(health);
}

static void ask_engine(struct vitals *vitals)
{
	const struct http_call_spec spec = {
		.url = "http://engine/health",
		.unix_socket = vitals->socket,
		.silence = ENGINE_SILENCE,
		.data = on_data,
		.end = on_health,
		.context = vitals,
	};

	if (vitals->call || !vitals->socket)
		return;
	vitals->reply_size = 0;
	vitals->call = http_call_start(vitals->http, &spec);
}

static void tick(void *context)
{
	struct vitals *vitals = context;

	vitals->ticking = vitals->load.requests > 0;
	if (vitals->ticking)
		timer_once(vitals->timer, PERIOD);
	ask_engine(vitals);
	vitals->host->changed(vitals->host->context);
}

void vitals_init(struct vitals *vitals, const struct replica_host *host, struct http_client *http)
{
	*vitals = (struct vitals){.host = host,
	                          .http = http,
	                          .load = KVY__LOAD__INIT,
	                          .timer = timer_new(host->loop, tick, vitals)};
}

void vitals_finish(struct vitals *vitals)
{
	http_call_cancel(vitals->call);
	timer_free(vitals->timer);
}

void vitals_watch(struct vitals *vitals, const struct launch *engine)
{
	http_call_cancel(vitals->call);
	vitals->call = NULL;
	vitals->socket = engine ? engine->unix_socket : NULL;
	ask_engine(vitals);
}

void vitals_count(struct vitals *vitals, unsigned requests, kvy_duration prefill)
{
	vitals->load.requests = requests;
	vitals->busy_until = requests ? MAX(vitals->busy_until, clock_now()) + prefill : 0;
	if (!vitals->ticking)
		timer_once(vitals->timer, PERIOD);
	vitals->ticking = true;
}

Kvy__Load *vitals_report(struct vitals *vitals)
{
	kvy_duration backlog = vitals->busy_until - clock_now();

	vitals->load.backlog_ms = (uint32_t)(MIN(MAX(backlog, 0), HOUR) / MILLISECOND);
	return &vitals->load;
}
