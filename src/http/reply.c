#include "http/reply.h"

#include <string.h>

static void write_json(struct http_request *request, const char *before, json_t *json,
                       const char *after)
{
	char *text = json_dumps(json, JSON_COMPACT);

	if (!text)
		abort();
	http_stream_write(request, before, strlen(before));
	http_stream_write(request, text, strlen(text));
	http_stream_write(request, after, strlen(after));
	free(text);
	json_decref(json);
}

json_t *http_error_json(unsigned status, const char *code, const char *param, const char *message)
{
	return json_pack("{s:{s:o,s:s,s:o?,s:s?}}", "error", "message", json_lossy_text(message),
	                 "type", status >= 500 ? "server_error" : "invalid_request_error", "param",
	                 param ? json_lossy_text(param) : NULL, "code", code);
}

const char *http_error_message(const json_t *json)
{
	const json_t *error = json_object_get(json, "error");
	const json_t *const places[] = {json_object_get(error, "message"), error,
	                                json_object_get(json, "message"),
	                                json_object_get(json, "detail")};

	for (size_t i = 0; i < COUNT_OF(places); i++)
		if (json_is_string(places[i]))
			return json_string_value(places[i]);
	return "the engine failed, and gave no message";
}

void http_reply_json(struct http_request *request, unsigned status, json_t *json)
{
	http_stream_begin(request, status, HTTP_JSON);
	http_stream_line(request, json);
	http_stream_end(request);
}

void http_reply_error(struct http_request *request, unsigned status, const char *code,
                      const char *param, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	char *message = xvformat(format, arguments);
	va_end(arguments);
	const struct http_error_format *errors = http_error_format_of(request);
	http_reply_json(request, status,
	                (errors ? errors->body : http_error_json)(status, code, param, message));
	free(message);
}

void http_stream_event(struct http_request *request, json_t *json)
{
	write_json(request, "data: ", json, "\n\n");
}

void http_stream_line(struct http_request *request, json_t *json)
{
	write_json(request, "", json, "\n");
}

bool http_is_events(const char *type)
{
	return strncmp(type, HTTP_EVENTS, strlen(HTTP_EVENTS)) == 0;
}

void http_stream_fail(struct http_request *request, const char *type, unsigned status,
                      const char *code, const char *message)
{
	if (!http_is_events(type)) {
		http_stream_abort(request);
		return;
	}
	const struct http_error_format *errors = http_error_format_of(request);

	/* The blank line ends an event that was cut short. */
	write_json(request, errors ? "\n\nevent: error\ndata: " : "\n\ndata: ",
	           (errors ? errors->event : http_error_json)(status, code, NULL, message), "\n\n");
	if (errors && errors->last_event) {
		json_t *event = errors->last_event(status, code, message);
		char *name = xformat("event: %s\ndata: ",
		                     json_string_value(json_object_get(event, "type")));

		write_json(request, name, event, "\n\n");
		free(name);
	}
	http_stream_end(request);
}

void http_break_off(struct http_request *request, unsigned status, const char *code,
                    const char *message)
{
	const char *type;

	if (!http_seize(request, &type))
		return;
	if (type)
		http_stream_fail(request, type, status, code, message);
	else
		http_reply_error(request, status, code, NULL, "%s", message);
}
