/*
 * Books one request's tokens in the ledger and against its tenant's rate, as they pass and not only
 * at its end, so that a crash loses little of a long stream.
 */
#pragma once

#include "frontend/observe/monitor.h"
#include "frontend/state/ledger.h"
#include "frontend/state/token_rates.h"
#include "http/token_meter.h"

struct request_log;

struct request_usage {
	struct rate_claim claim;
	int64_t hour; /* in which it first went to a worker */
	struct usage_counts booked;

	/* Of the attempt under way. */
	enum {
		USAGE_NONE,     /* no engine has the request, or one has refused it */
		USAGE_STARTED,  /* an engine has it */
		USAGE_ANSWERED, /* and has begun a successful reply */
	} stage;
	uint64_t most_cached;         /* the rest of what its engine imports was prefilled for it */
	struct token_usage prefilled; /* by a prefiller, which counts even if the client leaves */
	struct token_meter meter;
	bool is_free;       /* it only counts a prompt */
	bool expects_count; /* from the worker, should the request be cut short */
	bool has_late_count;
	uint64_t ticket; /* for that count; 0 before the first attempt */
	kvy_time ended;  /* for the client; 0 until then */
	struct request_log *log;
	UT_hash_handle hh;
};

struct usage_attempt {
	uint64_t prompt; /* estimated */
	bool is_free, expects_count;
};

/* Forgets any earlier attempt. */
void request_usage_begin(struct request_log *log, const struct usage_attempt *attempt);
void request_usage_take_head(struct request_usage *usage, const Kvy__InferHead *head);
bool request_usage_counts(const struct request_usage *usage);
/* Nothing, for a request that does not count. */
struct token_usage request_usage_read(const struct request_usage *usage);
/* The client's request is over. Frees the log, now or once the worker's count has come. */
void request_usage_end(struct request_log *log);

/* For monitor.c. The context is the monitor. */
void request_usages_take_late_count(void *context, const struct node *node,
                                    const Kvy__LateCount *count);
void request_usages_book(void *context);
void request_usages_finish(struct monitor *monitor);
