/* The reply to one inference request: holds it, translates it, and keeps a waiting stream alive. */
#pragma once

#include "frontend/translate/reply_translator.h"

#include "control.pb-c.h"

#define HEADER_NODE "X-Kvyard-Node"
#define HEADER_PREFILL_NODE "X-Kvyard-Prefill-Node"

struct client_reply {
	struct http_request *request;
	/* Part of an engine's reply has gone out, so the request cannot be tried again. */
	bool is_committed;
	bool hides_usage; /* as in struct request_body; its owner sets it */

	bool has_head;    /* the status has gone out, perhaps only before a keep-alive comment */
	bool is_events;   /* of what has gone out */
	char tail[2];     /* its last bytes but for carriage returns */
	kvy_time written; /* when */
	struct timer *keep_alive;

	/* Of the attempt under way. */
	const char *node;
	const char *prefill_node; /* or NULL; its owner sets it */
	Kvy__InferHead *head;
	bool is_translated;
	struct reply_translator *translator; /* for a translated success */
	struct evbuffer *held;
};

void client_reply_init(struct client_reply *reply, struct http_request *request);
void client_reply_finish(struct client_reply *reply);
/* For a client that expects events: it gets a comment whenever it has heard nothing for 10 s. */
void client_reply_keep_alive(struct client_reply *reply, struct loop *loop);

/* Takes over head. translation is NULL for a reply that passes as it is. */
void client_reply_begin_attempt(struct client_reply *reply, const char *node, Kvy__InferHead *head,
                                const struct translation *translation);
/* Forgets what is held. */
void client_reply_drop_attempt(struct client_reply *reply);
/* False for a reply that cannot be passed on: call client_reply_fail(). */
bool client_reply_add(struct client_reply *reply, const void *data, size_t size,
                      struct error *error);

/* Each ends the request, the first unless it is false. */
bool client_reply_end(struct client_reply *reply, struct error *error);
void client_reply_fail(struct client_reply *reply, unsigned status, const char *code,
                       const char *param, const char *message);
