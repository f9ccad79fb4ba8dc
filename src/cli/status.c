/* `kvyard status`: the status page, in a terminal. */
#include "base/text.h"
#include "base/units.h"
#include "cli/admin.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/param.h>

#define BAR_WIDTH 10
#define PLOT_WIDTH 60

static struct phrase share_of(const json_t *object, const char *key)
{
	const json_t *share = json_object_get(object, key);
	struct phrase phrase = {"-"};

	if (json_is_number(share))
		snprintf(phrase.text, sizeof(phrase.text), "%.0f%%",
		         100 * json_number_value(share));
	return phrase;
}

/* In whole seconds, from ten of them on. */
static struct phrase time_of(const json_t *object, const char *key)
{
	const json_t *time = json_object_get(object, key);
	uint64_t ms = (uint64_t)fmin(fmax(round(json_number_value(time)), 0), 1e15);

	if (!json_is_number(time))
		return (struct phrase){"-"};
	return format_duration(duration_of_ms(ms < 10000 ? ms : ms / 1000 * 1000));
}

static struct phrase bar(uint64_t part, uint64_t whole)
{
	struct phrase phrase = {"["};
	double filled = whole ? round((double)part / (double)whole * BAR_WIDTH) : 0;

	for (int i = 0; i < BAR_WIDTH; i++)
		phrase.text[i + 1] = i < filled ? '#' : '.';
	phrase.text[BAR_WIDTH + 1] = ']';
	return phrase;
}

static json_t *text_cell(const json_t *object, const char *key)
{
	char *text = xstrdup(text_of(object, key));

	text_make_printable(text);
	json_t *cell = json_string(text);
	free(text);
	return cell;
}

static json_t *count_cell(const json_t *object, const char *key)
{
	return json_sprintf("%" PRIu64, count_of(object, key));
}

static json_t *bytes_cell(const json_t *object, const char *part_key, const char *whole_key)
{
	uint64_t part = count_of(object, part_key), whole = count_of(object, whole_key);

	return whole ? json_sprintf("%s %s of %s", bar(part, whole).text, format_size(part).text,
	                            format_size(whole).text)
	             : json_string("-");
}

/* A column for each period, the latest last. With no top, the highest fills the line. */
static void print_plot(const json_t *status, const char *key, double top)
{
	static const char *const levels[] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
	const size_t highest = COUNT_OF(levels) - 1;
	const json_t *history = json_object_get(status, "history");
	size_t end = json_array_size(history), first = end - MIN(end, PLOT_WIDTH);

	for (size_t i = first; i < end; i++)
		top = fmax(top,
		           json_number_value(json_object_get(json_array_get(history, i), key)));
	for (size_t i = first; i < end; i++) {
		const json_t *value = json_object_get(json_array_get(history, i), key);
		double level = json_number_value(value) / top * (double)highest;

		fputs(json_is_number(value) ? levels[level > 0 ? lround(level) : 0] : "·", stdout);
	}
	putchar('\n');
}

static void print_recent(const json_t *status)
{
	const json_t *recent = json_object_get(status, "recent");
	const json_t *phases = json_object_get(recent, "first_token_mean_ms");

	printf("kvyard %s, up %s%s\n\n", text_of(status, "version"),
	       time_of(status, "uptime_ms").text,
	       json_is_true(json_object_get(status, "nats_connected"))
	               ? ""
	               : "; the frontend has lost its connection to NATS");
	printf("Last 5m: %" PRIu64 " requests, %" PRIu64 " failed, %" PRIu64 " tokens saved\n",
	       count_of(recent, "requests"), count_of(recent, "failures"),
	       count_of(recent, "cached_tokens"));
	printf("token hit rate    %7s  ", share_of(recent, "token_hit_rate").text);
	print_plot(status, "token_hit_rate", 1);
	printf("block hit rate    %7s  ", share_of(recent, "block_hit_rate").text);
	print_plot(status, "block_hit_rate", 1);
	printf("first token, p50  %7s  ", time_of(recent, "first_token_p50_ms").text);
	print_plot(status, "first_token_p50_ms", 0);
	printf("first token, p95  %7s  ", time_of(recent, "first_token_p95_ms").text);
	print_plot(status, "first_token_p95_ms", 0);
	printf("first token, mean: queue %s, load %s, pull %s, prefill %s\n",
	       time_of(phases, "queue").text, time_of(phases, "load").text,
	       time_of(phases, "pull").text, time_of(phases, "prefill").text);
	printf("tokens: %" PRIu64 " of prompts, %" PRIu64 " of output\n",
	       count_of(recent, "prompt_tokens"), count_of(recent, "completion_tokens"));
}

static json_t *tier_cell(const json_t *node, const char *tier)
{
	return bytes_cell(json_object_get(json_object_get(node, "tiers"), tier), "bytes",
	                  "budget_bytes");
}

static json_t *node_rows(const json_t *nodes)
{
	json_t *rows = json_pack("[[sssssss]]", "NODE", "STATE", "REQUESTS", "BLOCKS", "RAM",
	                         "DISK", "VRAM");
	json_t *node;
	size_t i;

	json_array_foreach (nodes, i, node)
		json_array_append_new(
			rows, json_pack("[ooooooo]", text_cell(node, "name"),
		                        text_cell(node, "state"), count_cell(node, "all_requests"),
		                        count_cell(node, "blocks"), tier_cell(node, "ram"),
		                        tier_cell(node, "disk"), tier_cell(node, "vram")));
	return rows;
}

static json_t *progress_cell(const json_t *replica)
{
	const char *phase = text_of(replica, "phase");

	if (strcmp(phase, "loading") == 0 || strcmp(phase, "ready") == 0)
		return json_sprintf(
			"%s %s of a budget of %s",
			bar(count_of(replica, "loading_ms"), count_of(replica, "budget_ms")).text,
			time_of(replica, "loading_ms").text, time_of(replica, "budget_ms").text);
	if (strcmp(phase, "staging") != 0)
		return text_cell(replica, "error");
	json_t *bytes = bytes_cell(replica, "staged_bytes", "bytes");
	json_t *cell =
		json_sprintf("%s, %s/s", json_string_value(bytes),
	                     format_size(count_of(replica, "staging_bytes_per_second")).text);
	json_decref(bytes);
	return cell;
}

static json_t *model_rows(const json_t *models)
{
	json_t *rows = json_pack("[[ssss]]", "MODEL", "NODE", "PHASE", "PROGRESS");
	json_t *model, *replica;
	size_t i, j;

	json_array_foreach (models, i, model) {
		const json_t *replicas = json_object_get(model, "replicas");

		json_array_foreach (replicas, j, replica)
			json_array_append_new(rows, json_pack("[oooo]", text_cell(model, "name"),
			                                      text_cell(replica, "node"),
			                                      text_cell(replica, "phase"),
			                                      progress_cell(replica)));
		if (json_array_size(replicas) == 0 || *text_of(model, "trouble"))
			json_array_append_new(rows,
			                      json_pack("[osso]", text_cell(model, "name"), "-",
			                                "not loaded", text_cell(model, "trouble")));
	}
	return rows;
}

/* Only the models that have one. */
static void print_queues(const json_t *models)
{
	json_t *rows = json_pack("[[sss]]", "QUEUE", "ON THIS FRONTEND", "ON WORKERS");
	json_t *model;
	size_t i;

	json_array_foreach (models, i, model) {
		const json_t *queued = json_object_get(model, "queued");

		if (count_of(queued, "frontend") || count_of(queued, "workers"))
			json_array_append_new(rows, json_pack("[ooo]", text_cell(model, "name"),
			                                      count_cell(queued, "frontend"),
			                                      count_cell(queued, "workers")));
	}
	if (json_array_size(rows) > 1) {
		print_table(json_incref(rows));
		putchar('\n');
	}
	json_decref(rows);
}

static json_t *tenant_rows(const json_t *tenants)
{
	json_t *rows =
		json_pack("[[sssssssss]]", "TENANT", "REQUESTS", "PROMPT", "OUTPUT", "TOKENS SAVED",
	                  "BLOCK HITS", "BLOCKS", "STORED", "QUOTA ON FULLEST NODE");
	json_t *tenant;
	size_t i;

	json_array_foreach (tenants, i, tenant)
		json_array_append_new(
			rows, json_pack("[ooooososo]", text_cell(tenant, "name"),
		                        count_cell(tenant, "requests"),
		                        count_cell(tenant, "prompt_tokens"),
		                        count_cell(tenant, "completion_tokens"),
		                        count_cell(tenant, "cached_tokens"),
		                        share_of(tenant, "block_hit_rate").text,
		                        count_cell(tenant, "blocks"),
		                        format_size(count_of(tenant, "bytes")).text,
		                        bytes_cell(tenant, "fullest_node_bytes", "max_bytes")));
	return rows;
}

static void print_status(json_t *status)
{
	print_recent(status);
	putchar('\n');
	print_table(node_rows(json_object_get(status, "nodes")));
	putchar('\n');
	print_table(model_rows(json_object_get(status, "models")));
	putchar('\n');
	print_queues(json_object_get(status, "models"));
	print_table(tenant_rows(json_object_get(status, "tenants")));
}

static bool run(struct invocation *call, struct error *error)
{
	return admin_run(call, "status", NULL, print_status, error);
}

const struct command command_status = {
	.name = "status",
	.summary = "Show hit rates, nodes, loads and tenants, as the page at /status does",
	.example = "kvyard status",
	.roles = ROLE_ADMIN,
	.run = run,
};
