#include "cli/admin.h"
#include "base/text.h"
#include "base/words.h"
#include "cli/progress.h"
#include "cluster/admin_client.h"

#include <string.h>

#define MAX_COLUMNS 12

static bool check_settings(const struct settings *settings, struct error *error)
{
	const char *missing = !settings->url         ? "KVYARD_URL"
	                      : !settings->admin_key ? "KVYARD_ADMIN_KEY"
	                                             : NULL;

	return !missing ||
	       fail(error,
	            "%s is not set; start a cluster with `kvyard up --dir D`, then source D/env",
	            missing);
}

static void print_lines(UNUSED void *context, const json_t *report)
{
	json_t *line;
	size_t i;

	json_array_foreach (json_object_get(report, "lines"), i, line) {
		char *text = xformat("%s: %s", text_of(report, "node"), json_string_value(line));

		text_make_printable(text);
		puts(text);
		free(text);
	}
	fflush(stdout);
}

static void print_lines_json(UNUSED void *context, const json_t *report)
{
	if (json_object_size(report) > 0)
		cli_print_json(json_deep_copy(report));
	fflush(stdout);
}

json_t *admin_ask(const struct invocation *call, const char *path, json_t *input,
                  void (*show)(void *context, const json_t *progress), struct error *error)
{
	if (!check_settings(&call->settings, error)) {
		json_decref(input);
		return NULL;
	}
	struct progress progress = {0};
	struct admin_client client = {
		.loop = loop_create(),
		.url = call->settings.url,
		.key = call->settings.admin_key,
		.ca = call->settings.ca,
		.progress = show,
		.context = &progress,
	};
	char *route = xformat("/admin/v1/%s", path);
	json_t *result = admin_call(&client, route, input, error);

	if (!result && client.status == 404 && strstr(error->message, "nothing at /admin/v1/"))
		error_format(error,
		             "the frontend does not know %s; upgrade it to this version of kvyard",
		             route);
	progress_finish(&progress);
	free(route);
	loop_destroy(client.loop);
	return result;
}

bool admin_run(const struct invocation *call, const char *path, json_t *input,
               void (*print)(json_t *result), struct error *error)
{
	json_t *result = admin_ask(call, path, input,
	                           print        ? progress_show
	                           : call->json ? print_lines_json
	                                        : print_lines,
	                           error);

	if (!result)
		return false;
	if (print && call->json)
		cli_print_json(json_incref(result));
	else if (print)
		print(result);
	json_decref(result);
	return true;
}

void put_count(json_t *object, const char *key, uint64_t value)
{
	if (value != UNSET)
		json_object_set_new(object, key, json_integer((json_int_t)value));
}

bool put_text(json_t *object, const char *key, const char *text, struct error *error)
{
	return !text || json_object_set_new(object, key, json_string(text)) == 0 ||
	       fail(error, "the %s is not valid UTF-8", key);
}

bool put_joined(json_t *object, const char *key, const struct flag_list *list, struct error *error)
{
	char *text = words_join((char *const *)list->items, list->count, ",");
	bool put = put_text(object, key, text, error);

	free(text);
	return put;
}

bool put_list(json_t *object, const char *key, const char *flag, const struct flag_list *list,
              struct error *error)
{
	json_t *items = json_array();

	json_object_set_new(object, key, items);
	for (size_t i = 0; i < list->count; i++)
		if (json_array_append_new(items, json_string(list->items[i])) != 0)
			return fail(error, "a value of %s is not valid UTF-8", flag);
	return true;
}

json_t *named_input(const struct invocation *call, struct error *error)
{
	json_t *input = json_object();

	if (put_text(input, "name", call->operands[0], error))
		return input;
	json_decref(input);
	return NULL;
}

bool admin_run_named(const struct invocation *call, const char *path, void (*print)(json_t *result),
                     struct error *error)
{
	json_t *input = named_input(call, error);

	return input && admin_run(call, path, input, print, error);
}

uint64_t count_of(const json_t *object, const char *key)
{
	return (uint64_t)json_integer_value(json_object_get(object, key));
}

json_t *list_cell(const json_t *object, const char *key, const char *empty)
{
	struct words items = {0};
	json_t *item;
	size_t i;

	json_array_foreach (json_object_get(object, key), i, item)
		if (json_is_string(item))
			words_add(&items, xstrdup(json_string_value(item)));
	char *text = words_join(items.items, items.count, ",");
	text_make_printable(text);
	json_t *cell = json_string(*text ? text : empty);
	free(text);
	words_finish(&items);
	return cell;
}

static int characters_in(const char *text)
{
	int count = 0;

	for (; *text; text++)
		count += (*text & 0xc0) != 0x80;
	return count;
}

void print_table(json_t *rows)
{
	int widths[MAX_COLUMNS] = {0};
	json_t *row, *cell;
	size_t y, x;

	json_array_foreach (rows, y, row)
		json_array_foreach (row, x, cell)
			if (characters_in(json_string_value(cell)) > widths[x])
				widths[x] = characters_in(json_string_value(cell));
	json_array_foreach (rows, y, row) {
		json_array_foreach (row, x, cell) {
			const char *text = json_string_value(cell);

			printf("%s%*s", text,
			       x + 1 < json_array_size(row) ? widths[x] - characters_in(text) + 2
			                                    : 0,
			       "");
		}
		putchar('\n');
	}
	json_decref(rows);
}

void print_unconfirmed(const json_t *result)
{
	json_t *nodes = json_object_get(result, "unconfirmed");
	json_t *node;
	size_t i;

	json_array_foreach (nodes, i, node)
		printf("%s%s", i == 0 ? "Yet to confirm, and will when next reached: " : ", ",
		       json_string_value(node));
	if (json_array_size(nodes) > 0)
		putchar('\n');
}

void print_nats_user(const json_t *result)
{
	const json_t *user = json_object_get(result, "nats_user");

	if (!user)
		return;
	puts("Give it this user on your NATS servers, in an account that has JetStream:");
	json_dumpf(user, stdout, 0);
	puts("\n");
}
