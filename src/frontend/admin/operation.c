#include "frontend/admin/operation.h"
#include "base/text.h"
#include "frontend/admin/input.h"
#include "frontend/state/downloads.h"

#define OUTAGE_TIMEOUT (15 * SECOND) /* longer than an election of a JetStream leader */
#define QUIET_PERIOD SECOND /* so that the client can tell a long wait from a dead frontend */

static void destroy(struct operation *operation)
{
	control_unwait(operation->control, &operation->waiter);
	if (operation->is_check)
		audit_drop(&operation->audit);
	else if (operation->audit.route)
		audit_end(&operation->audit, operation->input, operation->status,
		          operation->stored);
	if (operation->release)
		operation->release(operation);
	json_decref(operation->input);
	json_decref(operation->result);
	json_decref(operation->progress);
	free(operation->state);
	free(operation->name);
	free(operation);
}

static void finish(struct operation *operation, unsigned status, json_t *line)
{
	if (!operation->progress && status == 503)
		http_set_header(operation->request, "Retry-After", "5");
	if (!operation->progress)
		http_stream_begin(operation->request, status, HTTP_JSON);
	http_stream_line(operation->request, line);
	http_stream_end(operation->request);
	operation->status = status;
	destroy(operation);
}

void operation_succeed(struct operation *operation)
{
	finish(operation, 200, json_pack("{s:O}", "result", operation->result));
}

void operation_fail(struct operation *operation, unsigned status, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	char *message = xvformat(format, arguments);
	va_end(arguments);
	finish(operation, status, http_error_json(status, NULL, NULL, message));
	free(message);
}

void operation_send(struct operation *operation, json_t *progress)
{
	if (!operation->progress)
		http_stream_begin(operation->request, 200, "application/x-ndjson");
	json_decref(operation->progress);
	operation->progress = progress;
	operation->progress_sent = clock_now();
	http_stream_line(operation->request, json_pack("{s:O}", "progress", progress));
}

void operation_report(struct operation *operation, json_t *progress)
{
	bool repeats = json_equal(progress, operation->progress) &&
	               clock_now() - operation->progress_sent < QUIET_PERIOD;

	if (repeats || http_stream_backlog(operation->request) > HTTP_BACKLOG_HIGH)
		json_decref(progress);
	else
		operation_send(operation, progress);
}

static void on_change(void *context)
{
	struct operation *operation = context;

	operation->next(operation);
}

void operation_poll(struct operation *operation, operation_step *next)
{
	operation->next = next;
	control_wait(operation->control, &operation->waiter);
	next(operation);
}

static void on_gone(void *context)
{
	struct operation *operation = context;

	operation->request = NULL;
	control_unwait(operation->control, &operation->waiter);
	if (!operation->held)
		destroy(operation);
	else if (operation->cancel)
		operation->cancel(operation);
}

void operation_hold(struct operation *operation)
{
	operation->held = true;
}

bool operation_resume(struct operation *operation)
{
	operation->held = false;
	control_unwait(operation->control, &operation->waiter);
	if (operation->request)
		return true;
	destroy(operation);
	return false;
}

static void on_written(void *context, enum write_result result)
{
	struct operation *operation = context;

	operation->stored |= result == WRITE_DONE;
	if (!operation_resume(operation))
		return;
	const char *trouble = mirror_trouble(operation->control->mirror);
	if (result == WRITE_DONE)
		operation_poll(operation, operation->next);
	else if (result == WRITE_CONFLICT)
		operation_fail(operation, 409,
		               "'%s' was changed by someone else at the same time; try again",
		               operation->name);
	else
		operation_fail(operation, 503, "JetStream did not confirm the change; %s",
		               trouble ? trouble : "check that NATS is running");
}

bool operation_check_nats(struct operation *operation)
{
	const struct cluster *cluster = operation->cluster;
	kvy_time since = cluster->connected ? cluster->trouble_since : cluster->disconnected_since;

	if ((cluster->connected && !cluster->trouble) || clock_now() - since < OUTAGE_TIMEOUT)
		return true;
	operation_fail(operation, 503, "%s", cluster->connected ? cluster->trouble : NATS_LOST);
	return false;
}

void operation_write(struct operation *operation, enum record_kind kind, const void *value,
                     operation_step *next)
{
	operation->next = next;
	operation_hold(operation);
	control_unwait(operation->control, &operation->waiter);
	control_write(operation->control, kind, operation->name, value, on_written, operation);
}

void operation_start(struct api *api, struct http_request *request, operation_step *first,
                     size_t max_body)
{
	struct operation *operation = xcalloc(1, sizeof(*operation));
	struct error error;
	size_t size;
	char *body = http_take_body(request, &size);

	operation->api = api;
	operation->control = api->control;
	operation->cluster = &api->control->cluster;
	operation->request = request;
	operation->result = json_object();
	operation->started = clock_now();
	operation->waiter = (struct waiter){.poll = on_change, .context = operation};
	if (strcmp(http_method(request), "GET") != 0 && strcmp(http_method(request), "HEAD") != 0)
		audit_begin(&operation->audit, request);
	if (size <= max_body)
		operation->input = size ? json_parse_body(body, size, &error) : json_object();
	else
		error_format(&error, "the body is larger than %zu MiB", (size_t)(max_body / MIB));
	free(body);
	http_watch(request, &(struct http_watcher){.gone = on_gone, .context = operation});
	if (operation->input)
		first(operation);
	else
		operation_fail(operation, 400, "%s", error.message);
}

bool operation_read_name(struct operation *operation, const char *what)
{
	const char *given = "";
	struct error ignored;

	input_text(operation->input, "name", &given, &ignored);
	free(operation->name);
	operation->name = text_trimmed_copy(given);
	if (input_is_name(operation->name))
		return true;
	operation_fail(operation, 400,
	               "a %s's name must have 1 to %d bytes and no control characters", what,
	               MAX_NAME_BYTES);
	return false;
}

void *operation_find(struct operation *operation, enum record_kind kind, const char *what)
{
	if (!operation_read_name(operation, what))
		return NULL;
	void *value = records_value(operation->cluster->records, kind, operation->name, NULL);
	const Kvy__Download *download =
		kind == RECORD_MODEL ? cluster_download(operation->cluster, operation->name) : NULL;
	struct error text;

	if (!value && download) {
		download_describe(download, &text);
		operation_fail(operation, 409, "%s", text.message);
	} else if (!value) {
		operation_fail(operation, 404, "there is no %s named '%s'; see `kvyard %s ls`",
		               what, operation->name, what);
	}
	return value;
}
