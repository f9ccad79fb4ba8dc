#include "frontend/state/candidate.h"

#include <math.h>
#include <sys/param.h>

/* For a replica that has yet to report its own. */
#define USUAL_TOKENS_PER_SECOND 1000
#define USUAL_TOKENS_PER_BYTE 0.25F
#define USUAL_REQUEST_MS 1000

void candidate_hear(struct candidate *candidate, const Kvy__Load *load, kvy_time now)
{
	float rate = load->tokens_per_second;
	float tokens = isnormal(load->tokens_per_byte) && load->tokens_per_byte > 0
	                       ? load->tokens_per_byte
	                       : USUAL_TOKENS_PER_BYTE;

	candidate->others = load->requests - MIN(load->requests, candidate->own);
	candidate->slots = MAX(load->slots, 1);
	candidate->capacity = load->capacity ? load->capacity : UINT32_MAX;
	candidate->byte_tokens = tokens;
	candidate->busy_until = now + duration_of_ms(load->backlog_ms);
	candidate->request_time =
		(float)(load->request_ms ? load->request_ms : USUAL_REQUEST_MS) / 1000;
	candidate->token_time = 1 / (isnormal(rate) && rate > 0 ? rate : USUAL_TOKENS_PER_SECOND);
	candidate->byte_time = tokens * candidate->token_time;
	candidate->kv_bytes = tokens * (float)load->token_bytes;
	candidate->snapshots = load->snapshots;
	candidate->layout = load->layout;
	candidate->block_tokens = (float)load->block_tokens;
	candidate->chunk_tokens = (float)load->chunk_tokens;
	candidate->snapshot_bytes = (float)load->snapshot_bytes;
}

void candidate_begin_request(struct candidate *candidate, kvy_duration prefill, kvy_time now)
{
	candidate->own++;
	candidate->busy_until = MAX(candidate->busy_until, now) + prefill;
}

void candidate_end_request(struct candidate *candidate)
{
	candidate->own--;
	if (candidate_requests(candidate) == 0)
		candidate->busy_until = 0;
}
