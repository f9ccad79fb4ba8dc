/* The account of one HTTP request: its id and, for inference, its log line and its metrics. */
#pragma once

#include "base/text.h"
#include "frontend/admin/operation.h"
#include "frontend/state/nodes.h"

#define HEADER_REQUEST_ID "X-Request-Id"
#define MAX_REQUEST_ID 64
#define VISIT_TAIL 2048

struct visit {
	struct frontend *frontend;
	char id[MAX_REQUEST_ID + 1];
	struct pass *pass; /* admission.c */
	kvy_time started;

	/* The rest is for inference. A name is empty until it is known to exist. */
	bool infers;
	char tenant[MAX_NAME_BYTES + 1], model[MAX_NAME_BYTES + 1];
	const struct node *node;
	bool broken;              /* by a worker, once the reply had begun */
	kvy_duration first_token; /* negative when not known, as are the next */
	int64_t prompt_tokens, cached_tokens;
	bool sends_events;
	char tail[VISIT_TAIL + 1]; /* of the reply, where other engines tell their usage */
	size_t tail_size;
};

/* Takes the client's id if it is a token, or else makes one, and puts it in the reply. */
void visit_begin(struct frontend *frontend, struct http_request *request);
struct visit *visit_of(struct http_request *request);
/* tenant is NULL for a key that is refused. */
void visit_infer(struct visit *visit, const Kvy__Tenant *tenant);
void visit_name_model(struct visit *visit, const Kvy__Model *model);

/* These follow an attempt on a node. */
void visit_take_head(struct visit *visit, const struct node *node, const Kvy__InferHead *head);
void visit_take_piece(struct visit *visit, const char *data, size_t size);
void visit_fail_attempt(struct visit *visit, const char *message, bool broken);

void visit_end(struct http_request *request);
