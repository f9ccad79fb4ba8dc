#include "engine/server_call.h"
#include "http/reply.h"

#include <curl/curl.h>
#include <event2/buffer.h>
#include <string.h>

/* A call may wait for other requests' batches, and one of those can take minutes on a CPU. */
#define SILENCE_SECONDS 3600L
#define EVENT_START "data: {"

struct server_call {
	CURLM *multi;
	CURL *easy;
	struct curl_slist *headers;
	char *body;
	struct evbuffer *unread;
	size_t limit;
	bool received, ended; /* the last byte has come; and has been read */
	CURLcode result;
};

static size_t on_data(char *data, UNUSED size_t one, size_t size, void *context)
{
	struct server_call *call = context;

	if (evbuffer_get_length(call->unread) + size > call->limit)
		return 0;
	evbuffer_add(call->unread, data, size);
	return size;
}

struct server_call *server_call_start(const char *socket, const char *path, json_t *body,
                                      size_t limit)
{
	struct server_call *call = xmalloc(sizeof(*call));
	char *url = xformat("http://localhost%s", path);
	CURL *easy = curl_easy_init();

	*call = (struct server_call){
		.multi = curl_multi_init(),
		.easy = easy,
		.headers = curl_slist_append(curl_slist_append(NULL, "Expect:"),
	                                     "Content-Type: " HTTP_JSON),
		.body = body ? json_dumps(body, JSON_COMPACT) : NULL,
		.unread = evbuffer_new(),
		.limit = limit,
	};
	json_decref(body);
	if (call->body)
		curl_easy_setopt(easy, CURLOPT_POSTFIELDS, call->body);
	curl_easy_setopt(easy, CURLOPT_URL, url);
	curl_easy_setopt(easy, CURLOPT_UNIX_SOCKET_PATH, socket);
	curl_easy_setopt(easy, CURLOPT_HTTPHEADER, call->headers);
	curl_easy_setopt(easy, CURLOPT_PROXY, "");
	curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_LIMIT, 1L);
	curl_easy_setopt(easy, CURLOPT_LOW_SPEED_TIME, SILENCE_SECONDS);
	curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, on_data);
	curl_easy_setopt(easy, CURLOPT_WRITEDATA, call);
	curl_multi_add_handle(call->multi, easy);
	free(url);
	return call;
}

void server_call_destroy(struct server_call *call)
{
	curl_multi_remove_handle(call->multi, call->easy);
	curl_easy_cleanup(call->easy);
	curl_multi_cleanup(call->multi);
	curl_slist_free_all(call->headers);
	evbuffer_free(call->unread);
	free(call->body);
	free(call);
}

bool server_call_has_ended(const struct server_call *call)
{
	return call->ended;
}

static void receive(struct server_call *call, kvy_duration wait)
{
	int count;

	curl_multi_poll(call->multi, NULL, 0, (int)(wait / MILLISECOND), NULL);
	curl_multi_perform(call->multi, &count);
	const CURLMsg *message = curl_multi_info_read(call->multi, &count);
	if (message) {
		call->received = true;
		call->result = message->data.result;
	}
}

static bool is_stream(const struct server_call *call)
{
	const char *type = NULL;

	curl_easy_getinfo(call->easy, CURLINFO_CONTENT_TYPE, &type);
	return type && http_is_events(type);
}

static json_t *take_event(struct server_call *call)
{
	const size_t skipped = strlen(EVENT_START) - 1;
	json_t *event = NULL;
	size_t size;

	for (char *line;
	     !event && (line = evbuffer_readln(call->unread, &size, EVBUFFER_EOL_LF));) {
		if (strncmp(line, EVENT_START, strlen(EVENT_START)) == 0)
			event = json_loadb(line + skipped, size - skipped, JSON_ALLOW_NUL, NULL);
		free(line);
	}
	return event;
}

static json_t *take_rest(struct server_call *call, struct refusal *refusal)
{
	size_t size = evbuffer_get_length(call->unread);
	json_t *reply = NULL;

	call->ended = true;
	if (call->result == CURLE_WRITE_ERROR)
		refusal_format(refusal, TOO_LONG, "", "the reply would be larger than %zu bytes",
		               call->limit);
	else if (call->result != CURLE_OK)
		refusal_format(refusal, ENGINE_ERROR, "", "llama-server stopped answering: %s",
		               curl_easy_strerror(call->result));
	else if (!is_stream(call) &&
	         !(reply = json_loadb((const char *)evbuffer_pullup(call->unread, -1), size,
	                              JSON_ALLOW_NUL, NULL)))
		refusal_format(refusal, ENGINE_ERROR, "", "llama-server's reply is not JSON");
	return reply;
}

static void translate_error(const json_t *error, struct refusal *refusal)
{
	const char *type = json_string_value(json_object_get(error, "type"));
	const char *message = json_string_value(json_object_get(error, "message"));
	size_t status = json_count(error, "code");
	const char *code = status == 400 ? INVALID : status == 501 ? UNSUPPORTED : ENGINE_ERROR;

	if (type && strcmp(type, "exceed_context_size_error") == 0)
		code = TOO_LONG;
	refusal_format(refusal, code, "", "%s", message ? message : "llama-server gave no cause");
	refusal->from_server = true;
}

json_t *server_call_next(struct server_call *call, kvy_duration wait, struct refusal *refusal)
{
	json_t *json = !call->ended && is_stream(call) ? take_event(call) : NULL;

	if (!json && !call->received) {
		receive(call, wait);
		json = is_stream(call) ? take_event(call) : NULL;
	}
	if (!json && call->received && !call->ended)
		json = take_rest(call, refusal);
	if (!json_object_get(json, "error"))
		return json;
	translate_error(json_object_get(json, "error"), refusal);
	json_decref(json);
	call->ended = true;
	return NULL;
}

json_t *server_ask_within(const char *socket, const char *path, json_t *body, size_t limit,
                          struct refusal *refusal)
{
	struct server_call *call = server_call_start(socket, path, body, limit);
	json_t *reply = NULL;

	while (!reply && !call->ended)
		reply = server_call_next(call, SECOND, refusal);
	server_call_destroy(call);
	return reply;
}

json_t *server_ask(const char *socket, const char *path, json_t *body, struct refusal *refusal)
{
	return server_ask_within(socket, path, body, SERVER_MAX_REPLY, refusal);
}

json_t *tokens_json(const int32_t *tokens, size_t count)
{
	json_t *list = json_array();

	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, json_integer(tokens[i]));
	return list;
}

size_t json_count(const json_t *object, const char *name)
{
	json_int_t value = json_integer_value(json_object_get(object, name));

	return value > 0 ? (size_t)value : 0;
}
