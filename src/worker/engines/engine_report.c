#include "worker/engines/engine_report.h"
#include "base/text.h"

#include <jansson.h>
#include <stdio.h>
#include <sys/param.h>

#define MAX_MEMORY 0x1p50

static double number(const json_t *health, const char *name)
{
	double value = json_number_value(json_object_get(health, name));

	return MIN(MAX(value, 0), INT32_MAX);
}

bool engine_report_read(const char *body, size_t size, struct engine_report *report)
{
	json_t *health = json_loadb(body, size, 0, NULL);

	if (!health)
		return false;
	const char *cause = json_string_value(json_object_get(health, "no_reuse"));
	double memory = json_number_value(json_object_get(health, "memory_bytes"));
	*report = (struct engine_report){
		.memory = (uint64_t)MIN(MAX(memory, 0), MAX_MEMORY),
		.context_tokens = (uint32_t)number(health, "context_tokens"),
		.snapshots = json_is_true(json_object_get(health, "snapshots")),
		.layout = (uint32_t)json_integer_value(json_object_get(health, "layout")),
		.snapshot_bytes = (uint64_t)number(health, "snapshot_bytes"),
		.tokens_per_second = number(health, "prefill_tokens_per_second"),
		.decode_tokens_per_second = number(health, "decode_tokens_per_second"),
		.tokens_per_byte = number(health, "tokens_per_byte"),
		.block_tokens = number(health, "block_tokens"),
		.chunk_tokens = (uint32_t)number(health, "chunk_tokens"),
		.block_bytes = number(health, "block_bytes"),
		.backlog_tokens = number(health, "backlog_tokens"),
		.request_ms = number(health, "request_ms"),
	};
	snprintf(report->no_reuse, sizeof(report->no_reuse), "%s", cause ? cause : "");
	text_make_utf8(report->no_reuse);
	text_make_printable(report->no_reuse);
	json_decref(health);
	return true;
}
