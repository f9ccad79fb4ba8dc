#include "cluster/admin_client.h"
#include "base/text.h"
#include "http/client.h"

#include <event2/buffer.h>
#include <string.h>

#define MAX_LINE (256 * MIB)
#define SILENCE MINUTE

struct admin_exchange {
	struct admin_client *client;
	struct http_call *call;
	struct evbuffer *input;
	json_t *last; /* the last line that was not progress */
	struct error failure;
};

static void on_data(void *context, const char *data, size_t size)
{
	struct admin_exchange *exchange = context;
	struct admin_client *client = exchange->client;

	if (evbuffer_get_length(exchange->input) < MAX_LINE)
		evbuffer_add(exchange->input, data, size);
	for (char *line; (line = evbuffer_readln(exchange->input, NULL, EVBUFFER_EOL_LF));
	     free(line)) {
		json_decref(exchange->last);
		exchange->last = json_loads(line, 0, NULL);
		const json_t *progress = json_object_get(exchange->last, "progress");
		if (progress && client->progress)
			client->progress(client->context, progress);
	}
}

static const char *advice_for(const char *failure)
{
	if (strstr(failure, "not yet valid") || strstr(failure, "has expired"))
		return "; check this host's clock";
	if (strstr(failure, "subject name"))
		return "; add that name to the frontend's --advertise";
	if (strstr(failure, "certificate"))
		return "; set KVYARD_CA to the cluster's ca.pem";
	if (strstr(failure, "Empty reply") || strstr(failure, "wrong version"))
		return "; check whether it needs http:// or https://";
	return "";
}

static void on_end(void *context, unsigned status, const char *failure)
{
	struct admin_exchange *exchange = context;
	const char *url = exchange->client->url;

	exchange->call = NULL;
	exchange->client->status = status;
	if (failure)
		error_format(&exchange->failure, "%s the frontend at %s: %s%s",
		             status ? "lost" : "cannot reach", url, failure, advice_for(failure));
	else
		error_format(&exchange->failure,
		             "%s answered %u, and not as a kvyard frontend does", url, status);
	loop_stop(exchange->client->loop);
}

static void converse(struct admin_exchange *exchange, const char *path, const char *body)
{
	const struct admin_client *client = exchange->client;
	struct http_client *http = http_client_create(client->loop);
	char *url = xformat("%.*s%s", (int)url_base_length(client->url), client->url, path);
	char *authorization = xformat("Authorization: Bearer %.*s",
	                              (int)strcspn(client->key, "\r\n"), client->key);
	const struct http_call_spec spec = {
		.url = url,
		.ca_file = client->ca,
		.headers = (const char *[]){authorization, NULL},
		.body = body,
		.body_size = body ? strlen(body) : 0,
		.silence = SILENCE,
		.data = on_data,
		.end = on_end,
		.context = exchange,
	};

	exchange->call = http_call_start(http, &spec);
	while (exchange->call && !loop_was_signalled(client->loop))
		loop_run(client->loop);
	http_call_cancel(exchange->call);
	http_client_destroy(http);
	free(authorization);
	free(url);
}

json_t *admin_call(struct admin_client *client, const char *path, json_t *input,
                   struct error *error)
{
	struct admin_exchange exchange = {
		.client = client, .input = evbuffer_new(), .failure = {"interrupted"}};
	char *body = input ? json_dumps(input, JSON_COMPACT) : NULL;

	client->status = 0;
	/* curl would take it for http://, and send the key unencrypted. */
	if (strstr(client->url, "://"))
		converse(&exchange, path, body);
	else
		error_format(&exchange.failure,
		             "the URL '%s' (KVYARD_URL) must begin with https:// or http://",
		             client->url);
	json_t *result = json_incref(json_object_get(exchange.last, "result"));
	const char *refusal = json_string_value(
		json_object_get(json_object_get(exchange.last, "error"), "message"));
	if (!result)
		error_format(error, "%s", refusal ? refusal : exchange.failure.message);
	json_decref(exchange.last);
	evbuffer_free(exchange.input);
	json_decref(input);
	free(body);
	return result;
}
