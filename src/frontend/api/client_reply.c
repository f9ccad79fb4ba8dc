#include "frontend/api/client_reply.h"
#include "base/message.h"
#include "frontend/api/usage_filter.h"
#include "frontend/observe/request_log.h"

#include <ctype.h>
#include <sys/param.h>

#define MAX_HELD_REPLY MIB /* a larger one is passed on as it comes */
#define KEEP_ALIVE_PERIOD (10 * SECOND)
#define KEEP_ALIVE ": keep-alive\n\n"
#define MAX_RETRY_AFTER 40 /* bytes, enough for a date */

void client_reply_init(struct client_reply *reply, struct http_request *request)
{
	*reply = (struct client_reply){
		.request = request, .tail = {'\n', '\n'}, .held = evbuffer_new()};
}

void client_reply_drop_attempt(struct client_reply *reply)
{
	message_free(reply->head);
	reply_translator_destroy(reply->translator);
	reply->head = NULL;
	reply->prefill_node = NULL;
	reply->translator = NULL;
	evbuffer_drain(reply->held, SIZE_MAX);
}

void client_reply_finish(struct client_reply *reply)
{
	client_reply_drop_attempt(reply);
	timer_free(reply->keep_alive);
	evbuffer_free(reply->held);
}

static void send_head(struct client_reply *reply, unsigned status, const char *type)
{
	if (reply->prefill_node)
		http_set_header(reply->request, HEADER_PREFILL_NODE, reply->prefill_node);
	http_stream_begin(reply->request, status, type);
	reply->has_head = true;
	reply->is_events = http_is_events(type);
}

static bool is_between_events(const struct client_reply *reply)
{
	return reply->is_events && reply->tail[0] == '\n' && reply->tail[1] == '\n';
}

static void on_keep_alive_due(void *context)
{
	struct client_reply *reply = context;
	kvy_duration silence = clock_now() - reply->written;

	if (silence < KEEP_ALIVE_PERIOD) {
		timer_once(reply->keep_alive, KEEP_ALIVE_PERIOD - silence);
		return;
	}
	if (!reply->has_head)
		send_head(reply, 200, HTTP_EVENTS);
	if (is_between_events(reply) && http_stream_backlog(reply->request) == 0)
		http_stream_write(reply->request, KEEP_ALIVE, strlen(KEEP_ALIVE));
	timer_once(reply->keep_alive, KEEP_ALIVE_PERIOD);
}

void client_reply_keep_alive(struct client_reply *reply, struct loop *loop)
{
	reply->written = clock_now();
	reply->keep_alive = timer_new(loop, on_keep_alive_due, reply);
	timer_once(reply->keep_alive, KEEP_ALIVE_PERIOD);
}

static bool is_success(const Kvy__InferHead *head)
{
	return head->status / 100 == 2;
}

void client_reply_begin_attempt(struct client_reply *reply, const char *node, Kvy__InferHead *head,
                                const struct translation *translation)
{
	struct reply_usage usage = {0};

	reply->node = node;
	reply->head = head;
	reply->is_translated = translation != NULL;
	if (head->prefill && head->prefill->cached_tokens <= head->prefill->prompt_tokens)
		usage = (struct reply_usage){.prompt = head->prefill->prompt_tokens,
		                             .cached = head->prefill->cached_tokens};
	if (translation && is_success(head))
		reply->translator = reply_translator_create(translation, random_u64(),
		                                            clock_unix_ms() / 1000, usage);
}

static bool is_header_value(const char *text)
{
	size_t length = 0;

	while (isprint((unsigned char)text[length]))
		length++;
	return length > 0 && length <= MAX_RETRY_AFTER && !text[length];
}

static void set_engine_headers(const struct client_reply *reply)
{
	http_set_header(reply->request, HEADER_NODE, reply->node);
	if (is_header_value(reply->head->retry_after))
		http_set_header(reply->request, "Retry-After", reply->head->retry_after);
}

static void pass_on(struct client_reply *reply, struct evbuffer *bytes, const char *type)
{
	size_t size = evbuffer_get_length(bytes);
	const char *data = (const char *)evbuffer_pullup(bytes, -1);

	if (!reply->has_head) {
		set_engine_headers(reply);
		request_log_set_timing(reply->request);
		send_head(reply, reply->head->status, type);
	}
	reply->is_committed = true;
	if (size == 0)
		return;
	http_stream_write(reply->request, data, size);
	for (size_t i = size - MIN(size, strlen("\r\n\r\n")); i < size; i++) {
		if (data[i] == '\r')
			continue;
		reply->tail[0] = reply->tail[1];
		reply->tail[1] = data[i];
	}
	reply->written = clock_now();
	evbuffer_drain(bytes, size);
}

/* After a keep-alive comment, only a successful stream fits the head that has gone out. */
static bool passes_as_it_is(const struct client_reply *reply)
{
	return !reply->is_translated &&
	       (reply->is_committed || !reply->has_head ||
	        (is_success(reply->head) && http_is_events(reply->head->content_type)));
}

static bool fail_translation(const struct client_reply *reply, struct error *error)
{
	return fail(error, "%s", reply->translator->error.message);
}

static void pass_on_without_usage(struct client_reply *reply)
{
	struct evbuffer *events = evbuffer_new();

	usage_filter_pass(reply->held, events);
	if (evbuffer_get_length(events) > 0)
		pass_on(reply, events, reply->head->content_type);
	evbuffer_free(events);
}

bool client_reply_add(struct client_reply *reply, const void *data, size_t size,
                      struct error *error)
{
	bool is_events = http_is_events(reply->head->content_type);

	if (reply->translator && is_events) {
		if (!reply_translator_add_events(reply->translator, data, size))
			return fail_translation(reply, error);
		if (evbuffer_get_length(reply->translator->output) > 0)
			pass_on(reply, reply->translator->output, HTTP_EVENTS);
		return true;
	}
	evbuffer_add(reply->held, data, size);
	size_t held = evbuffer_get_length(reply->held);
	if (!passes_as_it_is(reply))
		return held <= MAX_TRANSLATED_REPLY ||
		       fail(error, "the engine's reply is longer than %d MiB",
		            (int)(MAX_TRANSLATED_REPLY / MIB));
	if (is_events && reply->hides_usage)
		pass_on_without_usage(reply);
	else if (reply->is_committed || is_events || held > MAX_HELD_REPLY)
		pass_on(reply, reply->held, reply->head->content_type);
	return true;
}

/* An engine's refusal, in the form that this client and this stage of the reply need. */
static void restate_error(struct client_reply *reply)
{
	size_t size = evbuffer_get_length(reply->held);
	json_t *json = json_loadb(size ? (const char *)evbuffer_pullup(reply->held, -1) : "", size,
	                          0, NULL);
	const json_t *details = json_object_get(json, "error");

	if (!reply->has_head)
		set_engine_headers(reply);
	client_reply_fail(
		reply, reply->head->status, json_string_value(json_object_get(details, "code")),
		reply->is_translated ? NULL : json_string_value(json_object_get(details, "param")),
		http_error_message(json));
	json_decref(json);
}

bool client_reply_end(struct client_reply *reply, struct error *error)
{
	struct reply_translator *translator = reply->translator;
	size_t held = evbuffer_get_length(reply->held);

	if (passes_as_it_is(reply)) {
		pass_on(reply, reply->held, reply->head->content_type);
	} else if (!is_success(reply->head)) {
		restate_error(reply);
		return true;
	} else if (!translator) {
		return fail(error, "the engine did not answer with a stream");
	} else if ((held > 0 && !reply_translator_add_whole(
					translator, evbuffer_pullup(reply->held, -1), held)) ||
	           !reply_translator_end(translator)) {
		return fail_translation(reply, error);
	} else {
		pass_on(reply, translator->output,
		        translator->translation->streams ? HTTP_EVENTS : HTTP_JSON);
	}
	http_stream_end(reply->request);
	return true;
}

void client_reply_fail(struct client_reply *reply, unsigned status, const char *code,
                       const char *param, const char *message)
{
	struct reply_translator *translator = reply->translator;

	if (!reply->has_head) {
		request_log_set_timing(reply->request);
		http_reply_error(reply->request, status, code, param, "%s", message);
		return;
	}
	request_log_fail_late(request_log_of(reply->request), reply->is_committed ? 502 : status);
	if (!translator || !translator->has_begun) {
		http_stream_fail(reply->request, reply->is_events ? HTTP_EVENTS : HTTP_JSON, status,
		                 code, message);
		return;
	}
	translator->translation->dialect->break_off(translator, status, code, message);
	pass_on(reply, translator->output, HTTP_EVENTS);
	http_stream_end(reply->request);
}
