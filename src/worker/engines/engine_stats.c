#include "worker/engines/engine_stats.h"
#include "model/fair_queue.h"

#include <string.h>
#include <sys/param.h>

#define SLOWEST_RATE 0.001

static kvy_duration time_for(double tokens, double rate)
{
	return (kvy_duration)MIN(tokens / rate * SECOND, (double)HOUR);
}

/* What the engine chose and found when it loaded. An embedding model reports only this. */
static bool update_setup(struct engine_stats *stats, const struct engine_report *report)
{
	bool changed = report->memory != stats->memory ||
	               report->context_tokens != stats->context_tokens ||
	               report->snapshots != stats->load.snapshots ||
	               strcmp(report->no_reuse, stats->no_reuse) != 0;

	stats->memory = report->memory;
	stats->context_tokens = report->context_tokens;
	stats->load.snapshots = report->snapshots;
	memcpy(stats->no_reuse, report->no_reuse, sizeof(stats->no_reuse));
	return changed;
}

bool engine_stats_update(struct engine_stats *stats, const struct engine_report *report,
                         kvy_time now)
{
	Kvy__Load *load = &stats->load;
	double rate = report->tokens_per_second;
	bool changed = update_setup(stats, report);

	if (rate < SLOWEST_RATE || report->block_tokens < 1)
		return changed;
	changed |= load->tokens_per_second == 0;
	load->tokens_per_second = (float)rate;
	load->decode_tokens_per_second = (float)report->decode_tokens_per_second;
	load->tokens_per_byte = (float)report->tokens_per_byte;
	load->token_bytes = (uint32_t)(report->block_bytes / report->block_tokens);
	load->block_tokens = (uint32_t)report->block_tokens;
	load->chunk_tokens = report->chunk_tokens;
	load->layout = report->layout;
	load->snapshot_bytes = report->snapshot_bytes;
	load->request_ms = (uint32_t)report->request_ms;
	stats->recompute = (struct recompute){(uint64_t)report->block_bytes,
	                                      time_for(report->block_tokens, rate)};
	stats->busy_until = now + time_for(report->backlog_tokens, rate);
	return changed;
}

void engine_stats_count(struct engine_stats *stats, unsigned requests, kvy_duration prefill,
                        kvy_time now)
{
	stats->load.requests = requests;
	stats->busy_until = requests ? clock_after(MAX(stats->busy_until, now), prefill) : 0;
}

Kvy__Load *engine_stats_load(struct engine_stats *stats, kvy_time now)
{
	stats->load.backlog_ms =
		(uint32_t)(MIN(MAX(stats->busy_until - now, 0), HOUR) / MILLISECOND);
	return &stats->load;
}

void engine_stats_note_tenant(struct engine_stats *stats, const uint8_t *tenant_id, kvy_time now)
{
	uint64_t tag = tenant_tag(tenant_id);

	if (tag != stats->recent_tenants[0]) {
		stats->recent_tenants[1] = stats->recent_tenants[0];
		stats->recent_times[1] = stats->recent_times[0];
	}
	stats->recent_tenants[0] = tag;
	stats->recent_times[0] = now;
}

size_t engine_stats_count_recent(const struct engine_stats *stats, kvy_time now)
{
	size_t count = 0;

	while (count < RECENT_TENANTS && stats->recent_times[count] &&
	       now - stats->recent_times[count] < MINUTE)
		count++;
	return count;
}
