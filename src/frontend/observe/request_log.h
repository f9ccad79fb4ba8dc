/* The account of one HTTP request: its id and, for inference, its log line and its metrics. */
#pragma once

#include "base/text.h"
#include "frontend/observe/request_usage.h"

#define HEADER_REQUEST_ID "X-Request-Id"
#define MAX_REQUEST_ID 64

struct request_log {
	struct monitor *monitor;
	char id[MAX_REQUEST_ID + 1];
	struct active_request *active; /* admission.c */
	kvy_time started;
	size_t body_bytes;

	/* The rest is for inference. A name is empty until it is known to exist. */
	bool infers;
	char tenant[MAX_NAME_BYTES + 1], model[MAX_NAME_BYTES + 1];
	char key_name[MAX_KEY_NAME_BYTES + 1];
	uint8_t tenant_id[TENANT_ID_SIZE];
	const struct node *node;
	unsigned late_status; /* of a failure after the reply's own status had gone out; or 0 */
	kvy_duration queued,
		load_wait; /* on this frontend: for room on a replica, and for a replica */
	struct request_usage usage;

	/* Of the attempt under way. */
	kvy_time sent;            /* to the worker; of a standby request, when the worker took it */
	kvy_duration first_token; /* negative when not known */
	const char *prefill_node; /* that sent blocks; or NULL */
	struct phases remote;     /* on the worker */
};

/* Takes the client's id if it is a token, or else makes one, and puts it in the reply. */
void request_log_begin(struct monitor *monitor, struct http_request *request);
struct request_log *request_log_of(struct http_request *request);
/* tenant is NULL for a key that is refused. */
void request_log_infer(struct request_log *log, const Kvy__Tenant *tenant);
void request_log_name_key(struct request_log *log, const char *name);
void request_log_name_model(struct request_log *log, const Kvy__Model *model);

/* These follow an attempt on a node. */
void request_log_begin_attempt(struct request_log *log, const struct node *node,
                               const struct usage_attempt *attempt);
/* It waits in the worker's queue, and has left it. */
void request_log_stand_by(struct request_log *log);
void request_log_admit(struct request_log *log);
void request_log_take_split(struct request_log *log, const char *prefiller,
                            const Kvy__SplitResult *result);
void request_log_take_head(struct request_log *log, const Kvy__InferHead *head);
void request_log_take_piece(struct request_log *log, const char *data, size_t size);
/* The worker has passed on all of the reply. */
void request_log_finish_attempt(struct request_log *log);
void request_log_fail_attempt(struct request_log *log, const char *message, bool is_last);
void request_log_fail_late(struct request_log *log, unsigned status);

/* Sets Server-Timing to what is known by now. */
void request_log_set_timing(struct http_request *request);
void request_log_end(struct http_request *request);
