#include "admin.h"
#include "chance.h"
#include "check/check.h"
#include "cluster.h"
#include "fake/bucket.h"
#include "fake/http_server.h"
#include "tally.h"
#include "trace.h"

#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

struct admin_command {
	const char *route;
	size_t subject; /* the number of its node, tenant or model */
	char *body;
	kvy_time sent;
	/* Optional. result is NULL unless the command succeeded. */
	void (*done)(const struct admin_command *command, const json_t *result);
	struct admin_command *prev, *next;
};

static struct admin_command *under_way;
static char tenant_keys[TENANTS][64];
static kvy_time unload_ends[MODELS] = {-1, -1, -1, -1};

static const char *last_line(const char *text)
{
	const char *line = text;

	for (const char *at = text; *at; at++)
		if (at[0] == '\n' && at[1])
			line = at + 1;
	return line;
}

static void on_reply(void *context, const struct api_reply *reply)
{
	struct admin_command *command = context;
	const char *line = last_line(reply->body);
	json_t *last = reply->whole ? json_loads(line, 0, NULL) : NULL;
	const json_t *result = json_object_get(last, "result");

	trace(NULL, "admin: %s %.20s ends: %.*s", command->route, command->body,
	      result ? 2 : (int)strcspn(line, "\n"), result ? "ok" : line);
	if (reply->whole && !result && !json_object_get(last, "error"))
		check_fail("requests", "%s ended with neither a result nor an error",
		           command->route);
	DL_DELETE(under_way, command);
	if (command->done)
		command->done(command, result);
	json_decref(last);
	free(command->body);
	free(command);
}

/* Takes over input. Where no frontend listens, the command is not given. */
static void give(struct admin_command given, json_t *input)
{
	struct admin_command *command = xmalloc(sizeof(*command));
	struct sim_host *host = frontend_host(chance_below(FRONTENDS));
	char path[64];

	*command = given;
	command->body = json_dumps(input, JSON_COMPACT);
	command->sent = sim_now();
	json_decref(input);
	snprintf(path, sizeof(path), "/admin/v1/%s", command->route);
	if (!api_send(host, &(struct api_call){path, ADMIN_KEY, command->body, on_reply,
	                                       .context = command})) {
		free(command->body);
		free(command);
		return;
	}
	trace(host, "admin: %s %s", command->route, command->body);
	DL_APPEND(under_way, command);
	tally->commands++;
}

#define GIVE(route_, subject_, done_, input)                                                       \
	give((struct admin_command){(route_), (subject_), .done = (done_)}, (input))

static json_t *named(const char *name)
{
	return json_pack("{s:s}", "name", name);
}

static void set_number(json_t *input, const char *field, uint64_t value)
{
	json_object_set_new(input, field, json_integer((json_int_t)value));
}

static void set_selector(json_t *input, unsigned percent)
{
	json_object_set_new(input, "selector",
	                    json_string(chance_percent(percent) ? zones[chance_below(2)] : ""));
}

static void take_join(const struct admin_command *command, const json_t *result)
{
	const json_t *join = json_object_get(result, "join");

	if (join)
		cluster_give_join(command->subject,
		                  json_string_value(json_object_get(join, "nats_seed")),
		                  json_string_value(json_object_get(join, "key")));
}

static void add_node(size_t node)
{
	GIVE("nodes/add", node, take_join,
	     json_pack("{s:s,s:s,s:b}", "name", nodes[node].name, "labels", nodes[node].label,
	               "replace", true));
}

static void remove_node(size_t node)
{
	GIVE("nodes/rm", node, NULL, named(nodes[node].name));
}

static void on_drained(const struct admin_command *command, const json_t *result)
{
	unsigned unreplaced = 0;
	const json_t *name;
	size_t i;

	json_array_foreach (json_object_get(result, "unreplaced"), i, name)
		unreplaced |= 1U << model_number(json_string_value(name));
	if (result)
		check_node_drained(command->subject, command->sent, unreplaced);
}

static void drain_node(size_t node)
{
	GIVE("nodes/drain", node, on_drained, named(nodes[node].name));
}

/* A node that was removed comes back, and one that was drained resumes. */
static void restore_node(size_t first)
{
	for (size_t i = 0; i < NODES; i++) {
		size_t node = (first + i) % NODES;
		const Kvy__Node *record = jetstream_value(RECORD_NODE, nodes[node].name, NULL);

		if (record->removed)
			add_node(node);
		else if (record->draining)
			GIVE("nodes/resume", node, NULL, named(nodes[node].name));
		else
			continue;
		return;
	}
}

static void take_key(const struct admin_command *command, const json_t *result)
{
	if (result)
		snprintf(tenant_keys[command->subject], sizeof(*tenant_keys), "%s",
		         json_string_value(json_object_get(result, "api_key")));
}

static void set_tenant(size_t tenant)
{
	json_t *input = named(tenant_names[tenant]);

	set_selector(input, 50);
	set_number(input, "weight", 1 + chance_below(4));
	if (jetstream_value(RECORD_TENANT, tenant_names[tenant], NULL))
		GIVE("tenants/set", tenant, NULL, input);
	else
		GIVE("tenants/add", tenant, take_key, input);
}

static void rotate_tenant(size_t tenant)
{
	GIVE("tenants/rotate", tenant, take_key, named(tenant_names[tenant]));
}

static void purge_tenant(size_t tenant)
{
	GIVE("tenants/purge", tenant, NULL, named(tenant_names[tenant]));
}

static void remove_tenant(size_t tenant)
{
	GIVE("tenants/rm", tenant, NULL, named(tenant_names[tenant]));
}

static void set_prefill_selector(json_t *input)
{
	json_t *selector = chance_percent(50)
	                           ? json_string(zones[chance_below(2)])
	                           : json_sprintf("node=%s", nodes[chance_below(NODES)].name);

	json_object_set_new(input, "prefill_selector", selector);
	json_object_set_new(input, "prefill_only", json_boolean(chance_percent(50)));
}

static json_t *with_policy(json_t *input)
{
	size_t least = chance_percent(25) ? 0 : 1 + chance_below(5);

	set_number(input, "min_replicas", least);
	set_number(input, "max_replicas", chance_percent(50) ? 0 : least + chance_below(3));
	if (chance_percent(10))
		json_object_update_new(
			input, json_pack("{s:s,s:i}", "min_replicas", "all", "max_replicas", 0));
	json_object_set_new(input, "prefill_selector", json_string(""));
	if (chance_percent(30))
		set_prefill_selector(input);
	set_number(input, "idle_timeout_ms", chance_percent(60) ? 0 : 2000 + chance_below(6000));
	set_number(input, "max_unavailable", chance_percent(60) ? 1 : 2 + chance_below(2));
	set_selector(input, 25);
	return input;
}

static json_t *definition_of(const struct sim_revision *revision)
{
	const struct sim_model *model = &models[revision->model];

	return json_pack("{s:s,s:s,s:b,s:i,s:I}", "name", model->name, "path", revision->path,
	                 "replace", true, "slots", (int)revision->slots, "load_timeout_ms",
	                 (json_int_t)(model->load_timeout / MILLISECOND));
}

static void add_revision(const struct sim_revision *revision)
{
	json_t *input = definition_of(revision);
	bool is_new = !jetstream_value(RECORD_MODEL, models[revision->model].name, NULL);

	trace(NULL, "%s needs %d GiB, loads in %.1f s, and fails on nodes %#x", revision->path,
	      (int)(revision->memory / GIB), (double)revision->load_time / SECOND,
	      revision->flawed_nodes);
	GIVE("models/add", revision->model, NULL,
	     is_new || chance_percent(15) ? with_policy(input) : input);
}

static void update_model(size_t model)
{
	const struct sim_revision *revision = revision_invent(model);

	if (revision)
		add_revision(revision);
}

static void break_model(size_t model)
{
	struct sim_revision *revision = revision_invent(model);
	unsigned all = (1U << NODES) - 1;

	if (!revision)
		return;
	revision->flawed_nodes = chance_percent(30) ? all : 1 + (unsigned)chance_below(all);
	revision->flaw = models[model].load_timeout && chance_percent(40) ? FLAW_HANGS : FLAW_EXITS;
	add_revision(revision);
}

static void roll_back_model(size_t model)
{
	GIVE("models/rollback", model, NULL, named(models[model].name));
}

static void set_model(size_t model)
{
	GIVE("models/set", model, NULL, with_policy(named(models[model].name)));
}

static json_t *on_some_node(size_t model)
{
	return json_pack("{s:s,s:s*}", "name", models[model].name, "node",
	                 chance_percent(60) ? nodes[chance_below(NODES)].name : NULL);
}

static void load_model(size_t model)
{
	GIVE("models/load", model, NULL, on_some_node(model));
}

static void on_unloaded(const struct admin_command *command, UNUSED const json_t *result)
{
	unload_ends[command->subject] = sim_now();
}

static void unload_model(size_t model)
{
	GIVE("models/unload", model, on_unloaded, on_some_node(model));
}

static void remove_model(size_t model)
{
	GIVE("models/rm", model, on_unloaded, named(models[model].name));
}

static const struct command_kind {
	void (*give)(size_t subject);
	size_t subjects;
	unsigned weight;
} kinds[] = {
	{update_model, MODELS, 6},   {break_model, MODELS, 3},   {roll_back_model, MODELS, 3},
	{set_model, MODELS, 3},      {load_model, MODELS, 2},    {unload_model, MODELS, 1},
	{remove_model, MODELS, 1},   {drain_node, NODES, 2},     {remove_node, NODES, 1},
	{add_node, NODES, 1},        {restore_node, NODES, 2},   {set_tenant, TENANTS, 3},
	{rotate_tenant, TENANTS, 1}, {purge_tenant, TENANTS, 1}, {remove_tenant, TENANTS, 1},
};

static const struct command_kind *lots[64];
static size_t lot_count;
static kvy_duration longest_gap;
static struct sim_event next_command;

static void give_any(UNUSED void *context)
{
	const struct command_kind *kind = lots[chance_below(lot_count)];

	kind->give(chance_below(kind->subjects));
	sim_schedule(&next_command, chance_percent(15) ? chance_between(0, 100 * MILLISECOND)
	                                               : chance_between(0, longest_gap));
}

void admin_start(void)
{
	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		for (unsigned left = chance_percent(60) ? kinds[i].weight : 0; left > 0; left--)
			lots[lot_count++] = &kinds[i];
	longest_gap = chance_between(3 * SECOND, 15 * SECOND);
	next_command.task = give_any;
	if (lot_count)
		sim_schedule(&next_command, chance_between(0, longest_gap));
}

void admin_stop(void)
{
	sim_cancel(&next_command);
}

void admin_set_up(void)
{
	for (size_t node = 0; node < NODES; node++) {
		trace(NULL, "%s has %d GiB", nodes[node].name, (int)(nodes[node].memory / GIB));
		add_node(node);
	}
	for (size_t tenant = 0; tenant < TENANTS; tenant++)
		GIVE("tenants/add", tenant, take_key, named(tenant_names[tenant]));
}

void admin_add_models(void)
{
	if (chance_percent(70))
		set_tenant(0);
	for (size_t model = 0, count = 1 + chance_below(MODELS); model < count; model++)
		update_model(model);
}

void admin_add_weighted(size_t tenant, unsigned weight)
{
	json_t *input = named(tenant_names[tenant]);

	set_number(input, "weight", weight);
	GIVE("tenants/add", tenant, take_key, input);
}

void admin_add_scaled(const struct sim_revision *revision, size_t least, size_t most)
{
	json_t *input = definition_of(revision);

	set_number(input, "min_replicas", least);
	set_number(input, "max_replicas", most);
	GIVE("models/add", revision->model, NULL, input);
}

kvy_duration admin_add_giant(void)
{
	struct sim_revision *revision = revision_invent(0);

	if (!revision)
		return 0;
	json_t *input = definition_of(revision);

	revision->bytes = 600 * GIB;
	revision->memory = 2 * GIB;
	revision->load_time = 35 * MINUTE;
	set_number(input, "min_replicas", 1);
	GIVE("models/add", 0, NULL, input);
	return revision->load_time;
}

static void remove_model_for_good(const struct admin_command *command, const json_t *result)
{
	on_unloaded(command, result);
	if (!result && jetstream_value(RECORD_MODEL, models[command->subject].name, NULL))
		GIVE("models/rm", command->subject, remove_model_for_good,
		     named(models[command->subject].name));
}

void admin_remove_models(void)
{
	for (size_t model = 0; model < MODELS; model++)
		remove_model_for_good(&(struct admin_command){.subject = model}, NULL);
}

void admin_clean_up(void)
{
	for (size_t node = 0; node < NODES; node++)
		if (!cluster_has_member(node))
			remove_node(node);
	for (size_t tenant = 0; tenant < TENANTS; tenant++)
		remove_tenant(tenant);
}

bool admin_is_done(struct error *error)
{
	return !under_way || fail(error, "%s %s, given at %.3f s, has not ended", under_way->route,
	                          under_way->body, (double)under_way->sent / SECOND);
}

kvy_time admin_last_unload(size_t model)
{
	for (const struct admin_command *command = under_way; command; command = command->next)
		if (command->subject == model &&
		    (command->done == on_unloaded || command->done == remove_model_for_good))
			return sim_now();
	return unload_ends[model];
}

const char *admin_tenant_key(size_t tenant)
{
	return tenant_keys[tenant];
}
