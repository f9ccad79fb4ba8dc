/*
 * One call of the admin API. Its reply is a JSON line: {"result"} or {"error"}. A call that has
 * to wait answers 200 first, and sends {"progress"} lines before that one.
 */
#pragma once

#include "frontend/api/api.h"
#include "http/reply.h"

struct operation;
/* A step must end by calling one of the functions below that finish or continue the operation. */
typedef void operation_step(struct operation *operation);

struct operation {
	struct api *api; /* not to be used once the client has gone */
	struct control *control;
	const struct cluster *cluster;
	json_t *input;
	char *name;     /* see operation_read_name() */
	json_t *result; /* an empty object at first */
	kvy_time started;
	bool is_check; /* it only checks its input, and changes nothing */
	bool is_updating;
	struct digest update_to; /* the spec that it gave the model */
	void *state;             /* for the steps; freed with the operation */
	operation_step *release; /* optional: frees what state holds */
	operation_step *cancel;  /* optional: the client left during operation_hold() */

	struct http_request *request;
	operation_step *next;
	struct waiter waiter;
	bool held;
	json_t *progress;
	kvy_time progress_sent;
	struct audit_call audit; /* zeroed for a GET */
	unsigned status;         /* of its result */
	bool stored;
};

/* Every call but a GET leaves a line in the log when it ends. */
void operation_start(struct api *api, struct http_request *request, operation_step *first,
                     size_t max_body);

/* Each finishes it. */
void operation_succeed(struct operation *operation);
void operation_fail(struct operation *operation, unsigned status, const char *format, ...)
	PRINTF(3, 4);

/* Runs next now and after each change, until it finishes or continues otherwise. */
void operation_poll(struct operation *operation, operation_step *next);
/* For a step that waits on writes: fails the operation, and is false, if none can be made. */
bool operation_check_nats(struct operation *operation);
/* Writes the record called operation->name, then runs next; or fails. */
void operation_write(struct operation *operation, enum record_kind kind, const void *value,
                     operation_step *next);
/* Keeps it alive, client or not, until operation_resume(), which is false when it has ended. */
void operation_hold(struct operation *operation);
bool operation_resume(struct operation *operation);
/* Both take over progress. A report is dropped if it was just sent, or the client lags. */
void operation_send(struct operation *operation, json_t *progress);
void operation_report(struct operation *operation, json_t *progress);

/* These fail the operation, and return false or NULL, for a bad input. */
bool operation_read_name(struct operation *operation, const char *what);
void *operation_find(struct operation *operation, enum record_kind kind, const char *what);
