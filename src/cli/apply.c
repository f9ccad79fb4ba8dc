/* `apply`: reads a file, and makes or shows the changes of its plan. */
#include "cli/admin.h"
#include "cli/apply_plan.h"
#include "cli/progress.h"
#include "cli/yaml_reader.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>

extern const struct command command_model_set;

struct apply_options {
	const char *file;
	bool dry_run, prune;
};

#define AT(field) offsetof(struct apply_options, field)

static const struct flag flags[] = {
	{"file", FLAG_TEXT, AT(file), .letter = 'f', .once = true,
         .help = "YAML as `kvyard export` writes it; - for standard input"},
	{"dry-run", FLAG_SWITCH, AT(dry_run),
         .help = "Check it and show the changes, but make none"},
	{"prune", FLAG_SWITCH, AT(prune),
         .help = "Also remove the tenants and models that the file's lists leave out"},
	{0},
};

struct apply_run {
	const struct invocation *call;
	const struct apply_plan *plan;
	bool dry_run;
	json_t *changes; /* those made, as --json has them */
	size_t counts[APPLY_REMOVE + 1];
	struct error *error;
};

static const char *const action_names[] = {
	[APPLY_CREATE] = "create", [APPLY_CHANGE] = "change", [APPLY_REMOVE] = "remove"};

static char *show_side(const json_t *difference, const char *side)
{
	const json_t *value = json_object_get(difference, side);

	return json_is_null(value) ? xstrdup("(default)") : entry_show_value(value);
}

static void print_change(const struct entry_kind *kind, const struct apply_item *item,
                         const json_t *result)
{
	static const char signs[] = {
		[APPLY_CREATE] = '+', [APPLY_CHANGE] = '~', [APPLY_REMOVE] = '-'};
	const char *key;
	json_t *difference;

	printf("%c %s %s\n", signs[item->action], kind->word, item->name);
	json_object_foreach (item->differences, key, difference) {
		char *from = show_side(difference, "from"), *to = show_side(difference, "to");

		if (item->before)
			printf("    %s: %s -> %s\n", key, from, to);
		else
			printf("    %s: %s\n", key, to);
		free(from);
		free(to);
	}
	if (item->is_halted)
		puts("    its halted update is tried again");
	if (*text_of(result, "api_key"))
		printf("    Its API key, which is not shown again: %s\n",
		       text_of(result, "api_key"));
	print_unconfirmed(result);
	fflush(stdout);
}

/* `model set` restarts no engine, and reads no file. */
static bool needs_only_set(const struct apply_item *model)
{
	const char *key;
	json_t *difference;

	json_object_foreach (model->differences, key, difference)
		if (!flag_named(&command_model_set, key))
			return false;
	return !model->is_halted;
}

static const char *verb_for(const struct entry_kind *kind, const struct apply_item *item)
{
	if (item->action != APPLY_CHANGE)
		return item->action == APPLY_CREATE ? "add" : "rm";
	return kind == &tenant_entries || needs_only_set(item) ? "set" : "add";
}

/* Takes over input. The result is an empty object in a dry run, and NULL for a failure. */
static json_t *post(struct apply_run *run, const struct entry_kind *kind, const char *verb,
                    json_t *input)
{
	char *route = xformat("%s/%s", kind->section, verb);
	json_t *result = run->dry_run ? json_object()
	                              : admin_ask(run->call, route, json_incref(input),
	                                          progress_show, run->error);

	if (!result)
		error_prefix(run->error, "%s %s", kind->word, text_of(input, "name"));
	json_decref(input);
	free(route);
	return result;
}

static bool carry_out(struct apply_run *run, const struct entry_kind *kind,
                      const struct apply_item *item)
{
	json_t *input =
		item->input ? json_incref(item->input) : json_pack("{s:s}", "name", item->name);
	json_t *result = post(run, kind, verb_for(kind, item), input);

	if (!result)
		return false;
	run->counts[item->action]++;
	json_array_append_new(run->changes,
	                      json_pack("{s:s,s:s,s:s,s:O*,s:O*,s:O*}", "action",
	                                action_names[item->action], "kind", kind->word, "name",
	                                item->name, "options", item->differences, "api_key",
	                                json_object_get(result, "api_key"), "unconfirmed",
	                                json_object_get(result, "unconfirmed")));
	if (!run->call->json)
		print_change(kind, item, result);
	json_decref(result);
	return true;
}

static bool passes_to_another(const struct apply_plan *plan, const struct apply_item *model,
                              const char *name)
{
	const char *holder = apply_plan_holder(plan, name);

	return holder && strcasecmp(holder, model->name) != 0;
}

static bool release_aliases(struct apply_run *run, const struct apply_item *model)
{
	const json_t *aliases = json_object_get(model->before, "alias");
	json_t *kept = json_array(), *alias;
	size_t i;

	json_array_foreach (aliases, i, alias)
		if (!passes_to_another(run->plan, model, json_string_value(alias)))
			json_array_append(kept, alias);
	if (json_array_size(kept) == json_array_size(aliases)) {
		json_decref(kept);
		return true;
	}
	json_t *result = post(run, &model_entries, "set",
	                      json_pack("{s:s,s:o}", "name", model->name, "aliases", kept));
	bool released = result != NULL;
	json_decref(result);
	return released;
}

/* No two models may have one name even for a moment, so its old holder lets go of it first. */
static bool free_names(struct apply_run *run)
{
	const struct apply_list *models = &run->plan->models;

	for (const struct apply_item *model = models->items; model < models->items + models->count;
	     model++)
		if (passes_to_another(run->plan, model, model->name)
		            ? !carry_out(run, models->kind, model)
		            : !release_aliases(run, model))
			return false;
	return true;
}

static bool add_and_change(struct apply_run *run, const struct apply_list *list)
{
	for (const struct apply_item *item = list->items; item < list->items + list->count;
	     item++) {
		if (item->action == APPLY_KEEP)
			run->counts[APPLY_KEEP]++;
		else if (item->action != APPLY_REMOVE && !carry_out(run, list->kind, item))
			return false;
	}
	return true;
}

static bool prune(struct apply_run *run, const struct apply_list *list)
{
	for (const struct apply_item *item = list->items; item < list->items + list->count;
	     item++) {
		bool is_gone = list->kind == &model_entries &&
		               passes_to_another(run->plan, item, item->name);

		if (item->action == APPLY_REMOVE && !is_gone && !carry_out(run, list->kind, item))
			return false;
	}
	return true;
}

static void print_summary(const struct apply_run *run)
{
	const size_t *counts = run->counts;

	if (json_array_size(run->changes) == 0)
		printf("No changes: kept %zu.\n", counts[APPLY_KEEP]);
	else
		printf(run->dry_run
		               ? "Dry run: would create %zu, change %zu, remove %zu and keep %zu.\n"
		               : "Created %zu, changed %zu, removed %zu and kept %zu.\n",
		       counts[APPLY_CREATE], counts[APPLY_CHANGE], counts[APPLY_REMOVE],
		       counts[APPLY_KEEP]);
}

/* Tenants come before the models that name them. Removals come last, so a failure loses nothing. */
static bool follow(const struct invocation *call, const struct apply_plan *plan,
                   struct error *error)
{
	const struct apply_options *options = call->options;
	struct apply_run run = {call, plan, options->dry_run, json_array(), .error = error};
	bool done = add_and_change(&run, &plan->tenants) && free_names(&run) &&
	            add_and_change(&run, &plan->models) && prune(&run, &plan->models) &&
	            prune(&run, &plan->tenants);

	/* Even after a failure, since it has the keys of new tenants. */
	if (call->json)
		cli_print_json(json_pack("{s:O,s:b,s:b}", "changes", run.changes, "dry_run",
		                         run.dry_run, "complete", done));
	else if (done)
		print_summary(&run);
	if (!done)
		error_prefix(error, "stopped after %zu of its changes, and can be run again",
		             json_array_size(run.changes));
	json_decref(run.changes);
	return done;
}

/* Reads a byte more than a file may have, for the parser to refuse. */
static bool read_file(FILE *in, struct cluster_file *file, struct error *error)
{
	char *data = xmalloc(YAML_MAX_BYTES + 1);
	size_t size = fread(data, 1, YAML_MAX_BYTES + 1, in);
	bool valid = ferror(in) ? fail(error, "cannot read it: %m")
	                        : cluster_file_parse(file, data, size, error);

	free(data);
	return valid;
}

/* A pipe, as in -f <(...), has no directory that its paths could mean. */
static char *directory_of(const char *path, FILE *in)
{
	struct stat status;

	if (in == stdin || strncmp(path, "/dev/", strlen("/dev/")) == 0 ||
	    fstat(fileno(in), &status) != 0 || !S_ISREG(status.st_mode))
		return xstrdup(".");
	char *copy = xstrdup(path), *directory = xstrdup(dirname(copy));
	free(copy);
	return directory;
}

static bool apply(struct invocation *call, struct error *error)
{
	const struct apply_options *options = call->options;

	if (!options->file)
		return fail(error, "give -f FILE, or -f - for standard input");
	FILE *in = strcmp(options->file, "-") == 0 ? stdin : fopen(options->file, "rbe");
	if (!in)
		return fail(error, "cannot open %s: %m", options->file);
	struct cluster_file file = {0};
	struct apply_plan plan = {0};
	char *directory = directory_of(options->file, in);
	const struct apply_request request = {call, &file, directory, options->prune};
	bool planned = read_file(in, &file, error) && apply_plan_make(&plan, &request, error);

	if (!planned)
		error_prefix(error, "nothing was changed: %s",
		             in == stdin ? "standard input" : options->file);
	bool done = planned && follow(call, &plan, error);
	if (in != stdin)
		fclose(in);
	apply_plan_finish(&plan);
	cluster_file_finish(&file);
	free(directory);
	return done;
}

const struct command command_apply = {
	.name = "apply",
	.summary = "Make the tenants and models match a YAML file",
	.example = "kvyard apply -f cluster.yaml --dry-run\n"
		   "kvyard apply -f cluster.yaml --prune",
	.roles = ROLE_ADMIN,
	.flags = flags,
	.options_size = sizeof(struct apply_options),
	.run = apply,
};
