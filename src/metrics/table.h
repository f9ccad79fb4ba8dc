/* Every metric, declared once. The exposition and the list in docs/monitoring.md come from here. */
#pragma once

#include <stddef.h>

#define METRIC_MAX_LABELS 3

/* The name less "kvyard_", its source, its type, its labels and its help. */
// clang-format off
#define METRICS(X) \
	X(build_info, BOTH, GAUGE, ("version"), "Always 1") \
	X(log_dropped_lines_total, BOTH, COUNTER, (NULL), \
	  "Log lines that were lost because nothing read them") \
	X(nats_connected, BOTH, GAUGE, (NULL), "1 while the process reaches NATS") \
	\
	X(requests_total, FRONTEND, COUNTER, ("tenant", "model", "code"), \
	  "Inference requests by HTTP status; 499 if the client left, 502 if the reply broke off") \
	X(requests_in_flight, FRONTEND, GAUGE, (NULL), "Inference requests under way") \
	X(requests_waiting, FRONTEND, GAUGE, ("model"), \
	  "Those among them that wait on this frontend, for room on a replica or for a load") \
	X(request_retries_total, FRONTEND, COUNTER, (NULL), \
	  "Times that a worker did not finish a request, which was then sent again or failed") \
	X(split_prefills_total, FRONTEND, COUNTER, ("model", "result"), \
	  "Requests with a prefiller: done, or why the decoder stopped waiting for it") \
	X(request_duration_seconds, FRONTEND, HISTOGRAM(SECONDS), ("model"), \
	  "From the start of a successful request to the end of its reply") \
	X(time_to_first_token_seconds, FRONTEND, HISTOGRAM(SECONDS), ("model"), \
	  "From the start of a request to its first token, with any wait for a load") \
	X(prompt_tokens_total, FRONTEND, COUNTER, ("tenant", "model"), "Tokens of prompts") \
	X(cached_tokens_total, FRONTEND, COUNTER, ("tenant", "model"), \
	  "Tokens saved: those of prompts that came from a cache") \
	X(completion_tokens_total, FRONTEND, COUNTER, ("tenant", "model"), "Tokens of output") \
	X(first_token_phase_seconds_total, FRONTEND, COUNTER, ("model", "phase"), \
	  "The time to first token that went to queue, load, pull and prefill") \
	X(usage_dropped_total, FRONTEND, COUNTER, (NULL), \
	  "Counts of usage that were lost because the frontend held too many rows") \
	X(node_state, FRONTEND, GAUGE, ("node", "state"), \
	  "1 for the state of each node: joining, ready, draining or offline") \
	X(model_ready_replicas, FRONTEND, GAUGE, ("model"), \
	  "Ready replicas of a model that has some or should have") \
	X(model_min_replicas, FRONTEND, GAUGE, ("model"), "How many it should have") \
	X(directory_entries, FRONTEND, GAUGE, (NULL), "Entries in the directory of blocks") \
	\
	X(block_hits_total, WORKER, COUNTER, ("tenant", "protocol", "tier"), \
	  "Blocks that were asked for over link or resp, and found in ram, on disk or on a peer") \
	X(block_misses_total, WORKER, COUNTER, ("tenant", "protocol", "reason"), \
	  "Blocks that were asked for and not served; a chain's first miss gives the rest its reason") \
	X(block_puts_total, WORKER, COUNTER, ("tenant", "protocol", "result"), \
	  "Blocks that were put: ok, or why they were not stored") \
	X(block_read_bytes_total, WORKER, COUNTER, ("tenant"), "Payload sent to engines and clients") \
	X(block_written_bytes_total, WORKER, COUNTER, ("tenant"), "Payload of successful puts") \
	X(block_lent_bytes_total, WORKER, COUNTER, ("tenant"), "Payload that peers pulled") \
	X(copied_bytes_total, WORKER, COUNTER, ("reason"), \
	  "Payload taken from peers for a handover, a second_copy or to warm") \
	X(copy_failures_total, WORKER, COUNTER, ("reason"), "Such copies that ended early") \
	X(second_copy_bytes, WORKER, GAUGE, (NULL), "What counts against --second-copy-percent") \
	X(warm_prefixes, WORKER, GAUGE, ("state"), \
	  "Prefixes of cache warm that it is to hold: warm, waiting, no_room or over_quota") \
	X(vram_hits_total, WORKER, COUNTER, (NULL), "Blocks that went to a GPU from the VRAM tier") \
	X(evictions_total, WORKER, COUNTER, ("tier", "cause"), \
	  "Blocks evicted from ram or disk, for space or for their tenant's quota") \
	X(quarantines_total, WORKER, COUNTER, (NULL), "Blocks that were found damaged") \
	X(store_blocks, WORKER, GAUGE, (NULL), "Blocks held") \
	X(store_bytes, WORKER, GAUGE, ("tier"), "What blocks take of vram, ram and disk") \
	X(store_budget_bytes, WORKER, GAUGE, ("tier"), "What they may take; 0 without the tier") \
	X(tenant_bytes, WORKER, GAUGE, ("tenant"), "What counts against a tenant's quota") \
	X(tenant_quota_bytes, WORKER, GAUGE, ("tenant"), "That quota, where there is one") \
	\
	X(replicas, WORKER, GAUGE, ("model", "phase"), \
	  "Replicas that are installing, staging, loading, ready, stopping or failed") \
	X(staging_bytes_total, WORKER, COUNTER, ("source"), \
	  "Bytes of checkpoints received from nats, a frontend or peers") \
	X(staged_bytes, WORKER, GAUGE, ("model"), "How much of a checkpoint being staged is here") \
	X(checkpoint_bytes, WORKER, GAUGE, ("model"), "The size of that checkpoint") \
	X(load_elapsed_seconds, WORKER, GAUGE, ("model"), "How long a load has run, or took") \
	X(load_budget_seconds, WORKER, GAUGE, ("model"), "The budget of that load") \
	X(load_budget_used_ratio, WORKER, HISTOGRAM(SHARES), (NULL), \
	  "The share of its budget that a successful load took") \
	X(replica_failures_total, WORKER, COUNTER, ("phase"), \
	  "Replicas that failed while installing, staging, loading or ready") \
	X(load_timeouts_total, WORKER, COUNTER, (NULL), "Those among them whose budget ran out") \
	X(engine_restarts_total, WORKER, COUNTER, (NULL), "Engines that died and were started again")
// clang-format on

#define METRIC_ID(name, ...) METRIC_##name,

enum metric_id {
	METRICS(METRIC_ID) METRIC_COUNT
};

struct metric {
	const char *name;
	enum {
		SOURCE_FRONTEND,
		SOURCE_WORKER, /* a worker's series also have the label `node` */
		SOURCE_BOTH
	} source;
	const char *type;
	const double *bounds; /* of a histogram's buckets, without the last, which has none */
	size_t bucket_count;
	const char *labels[METRIC_MAX_LABELS + 1];
	const char *help;
};

extern const struct metric metrics_table[METRIC_COUNT];
