#include "frontend/observe/audit.h"
#include "base/log.h"
#include "base/words.h"
#include "frontend/observe/request_log.h"

#define MAX_FIELDS 40

/* A key, or a signed URL, may have been given where a name belongs. */
static const char *harmless(const char *text)
{
	if (!text)
		return "";
	return holds_api_key(text) || strstr(text, "://") ? "(hidden)" : text;
}

void audit_begin(struct audit_call *call, struct http_request *request)
{
	call->id = xstrdup(harmless(request_log_of(request)->id));
	http_peer(request, call->address);
	call->route = xstrdup(http_path(request));
	call->forwarded_for = xformat("%.200s", harmless(http_header(request, "X-Forwarded-For")));
}

void audit_drop(struct audit_call *call)
{
	free(call->id);
	free(call->route);
	free(call->forwarded_for);
}

static void write_line(struct audit_call *call, const struct log_field *more, const char *message)
{
	struct log_field fields[16] = {
		{"address", .text = call->address},
		{"forwarded_for", .text = call->forwarded_for},
		{"route", .text = call->route},
	};
	size_t count = 3;

	while (more->name)
		fields[count++] = *more++;
	fields[count] = (struct log_field){"request_id", .text = call->id};
	log_audit(fields, message);
	audit_drop(call);
}

/* Any other text may hold a secret, as a command, a variable or a URL does. */
static bool is_public_text(const char *field)
{
	static const char *const fields[] = {"key_name", "expires",       "node",  "selector",
	                                     "labels",   "remove_labels", "tenant"};

	for (size_t i = 0; i < COUNT_OF(fields); i++)
		if (strcmp(field, fields[i]) == 0)
			return true;
	return false;
}

static char *describe_field(const char *field, const json_t *value)
{
	if (json_is_integer(value))
		return xformat("%.32s=%" JSON_INTEGER_FORMAT, harmless(field),
		               json_integer_value(value));
	if (json_is_boolean(value))
		return xformat("%.32s=%s", harmless(field), json_is_true(value) ? "true" : "false");
	if (json_is_string(value) && is_public_text(field))
		return xformat("%s=%.200s", field, harmless(json_string_value(value)));
	return xformat("%.32s", harmless(field));
}

static char *describe_input(json_t *input)
{
	struct words parts = {0};
	const char *field;
	json_t *value;

	json_object_foreach (input, field, value)
		if (strcmp(field, "name") != 0 && parts.count < MAX_FIELDS)
			words_add(&parts, describe_field(field, value));
	char *text = words_join(parts.items, parts.count, " ");
	words_finish(&parts);
	return text;
}

/* It has no error's message, since those quote what was given. */
void audit_end(struct audit_call *call, json_t *input, unsigned status, bool stored)
{
	char *name = xformat("%.*s", MAX_NAME_BYTES,
	                     harmless(json_string_value(json_object_get(input, "name"))));
	char *given = describe_input(input);
	const struct log_field fields[] = {
		{"name", .text = name},
		{"given", .text = given},
		{"outcome", .text = status == 200 ? "done"
	                            : status      ? "failed"
	                                          : "interrupted"},
		{"status", .number = status ? (int64_t)status : -1},
		{"stored", .text = stored && status != 200 ? "yes" : ""},
		{0},
	};

	write_line(call, fields, "admin call");
	free(given);
	free(name);
}

void audit_reconcile(struct audit *audit)
{
	const struct log_field fields[] = {{"count", .number = (int64_t)audit->left_out}, {0}};

	if (clock_now() < audit->period_end)
		return;
	if (audit->left_out)
		log_audit(fields, "more admin keys were refused than are logged in a minute");
	*audit = (struct audit){0};
}

void audit_refusal(struct audit *audit, struct http_request *request, const char *reason)
{
	const struct log_field fields[] = {{"reason", .text = reason}, {0}};
	struct audit_call call;

	audit_reconcile(audit);
	if (!audit->logged)
		audit->period_end = clock_now() + MINUTE;
	if (audit->logged == AUDIT_REFUSALS_A_MINUTE) {
		audit->left_out++;
		return;
	}
	audit->logged++;
	audit_begin(&call, request);
	write_line(&call, fields, "admin key refused");
}
