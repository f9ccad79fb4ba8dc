/* The log's account of who used the admin API, and who was refused. It shows no secret. */
#pragma once

#include "http/reply.h"

#define AUDIT_REFUSALS_A_MINUTE 20

/* Ready when zeroed. */
struct audit {
	kvy_time period_end;
	unsigned logged;   /* refusals, in this period */
	uint64_t left_out; /* refusals past the limit */
};

/* A call that may change something. It outlives its request. */
struct audit_call {
	char address[HTTP_PEER_SIZE];
	char *id, *route, *forwarded_for;
};

void audit_begin(struct audit_call *call, struct http_request *request);
/* Ends, with no line, a call that could change nothing. */
void audit_drop(struct audit_call *call);
/*
 * Writes the call's line. input may be NULL, status is 0 if no result reached the client, and
 * stored says that JetStream confirmed a write.
 */
void audit_end(struct audit_call *call, json_t *input, unsigned status, bool stored);

void audit_refusal(struct audit *audit, struct http_request *request, const char *reason);
/* Once a period has ended, says how many refusals it left out. */
void audit_reconcile(struct audit *audit);
