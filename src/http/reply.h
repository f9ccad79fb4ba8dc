/* JSON replies, server-sent events and OpenAI's errors. Each takes over its json argument. */
#pragma once

#include "http/json.h"
#include "http/server.h"

#define HTTP_JSON "application/json"
#define HTTP_EVENTS "text/event-stream"

/* What a worker tells the built-in engine about a request's owner. */
#define HEADER_GRANT "X-Kvyard-Grant"   /* the API key to give libkvyard */
#define HEADER_DOMAIN "X-Kvyard-Domain" /* the identity's domain; absent for none */
#define HEADER_CALL "X-Kvyard-Call"     /* a number for the request, for ENGINE_COUNT_PATH */
/* In a split prefill: SPLIT_PREFILL on the prefiller, and SPLIT_DECODE on the decoder. */
#define HEADER_SPLIT "X-Kvyard-Split"
#define SPLIT_PREFILL "prefill"
#define SPLIT_DECODE "decode"
#define SPLIT_WARM "warm"
/*
 * What it tells back, in one line: the prompt's tokens and the cached ones; nanoseconds since the
 * first token, and before it in the queue, the restore and the prefill; the blocks that it
 * restored, and "hit" or why it restored none.
 */
#define HEADER_PREFILL "X-Kvyard-Prefill"
/* With a call's number after it: the `usage` of that request, as soon as it has stopped. */
#define ENGINE_COUNT_PATH "/count/"

/* {"error": {"message", "type", "param", "code"}}; param may be NULL. */
json_t *http_error_json(unsigned status, const char *code, const char *param, const char *message);
/* The message in any server's error, or a text that says it had none. json may be NULL. */
const char *http_error_message(const json_t *json);

/* Another API's errors. Each function is like http_error_json(). */
struct http_error_format {
	json_t *(*body)(unsigned status, const char *code, const char *param, const char *message);
	/* The data of the event `error`. */
	json_t *(*event)(unsigned status, const char *code, const char *param, const char *message);
	/* Optional: the data of an event after that, which its `type` names. */
	json_t *(*last_event)(unsigned status, const char *code, const char *message);
};

void http_reply_json(struct http_request *request, unsigned status, json_t *json);
void http_reply_error(struct http_request *request, unsigned status, const char *code,
                      const char *param, const char *format, ...) PRINTF(5, 6);
void http_stream_event(struct http_request *request, json_t *json); /* "data: ...\n\n" */
void http_stream_line(struct http_request *request, json_t *json);  /* "...\n" */
/* Whether a Content-Type is that of server-sent events. */
bool http_is_events(const char *type);
/* Ends a reply that has begun as `type`: with an error event, or else by dropping it. */
void http_stream_fail(struct http_request *request, const char *type, unsigned status,
                      const char *code, const char *message);
/* Takes a request from its handler at any stage, and ends it as clearly as that stage allows. */
void http_break_off(struct http_request *request, unsigned status, const char *code,
                    const char *message);
