#include "cli/apply_plan.h"
#include "base/text.h"
#include "cli/admin.h"
#include "frontend/state/cluster.h"

#include <ctype.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define VARIABLE_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

static json_t *find_named(const json_t *index, const char *name)
{
	char *lower = text_lower(xstrdup(name));
	json_t *found = json_object_get(index, lower);

	free(lower);
	return found;
}

/* Takes over value. NULL removes the name. */
static void set_named(json_t *index, const char *name, json_t *value)
{
	char *lower = text_lower(xstrdup(name));

	if (value)
		json_object_set_new(index, lower, value);
	else
		json_object_del(index, lower);
	free(lower);
}

/* `up` and a server that names no tenant both rely on that one. */
static bool is_spared(const struct entry_kind *kind, const char *name)
{
	return kind == &tenant_entries && strcasecmp(name, "default") == 0;
}

static void pair_up(struct apply_list *list, const struct file_section *section,
                    const json_t *definitions, bool prune)
{
	json_t *current = json_object(), *halted = json_object(), *value;
	const char *key;
	size_t i;

	json_array_foreach (json_object_get(definitions, list->kind->section), i, value)
		set_named(current, text_of(value, "name"),
		          entry_from_definition(list->kind, value));
	json_array_foreach (json_object_get(definitions, "halted"), i, value)
		if (list->kind == &model_entries && json_is_string(value))
			set_named(halted, json_string_value(value), json_true());
	list->items = xcalloc(section->count + json_object_size(current), sizeof(*list->items));
	for (i = 0; i < section->count; i++) {
		const char *name = text_of(section->entries[i].entry, "name");

		list->items[list->count++] = (struct apply_item){
			.name = name,
			.source = &section->entries[i],
			.before = json_incref(find_named(current, name)),
			.is_halted = find_named(halted, name) != NULL,
		};
		set_named(current, name, NULL);
	}
	json_object_foreach (current, key, value) {
		const char *name = text_of(value, "name");
		bool goes = prune && section->is_present && !is_spared(list->kind, name);

		list->items[list->count++] = (struct apply_item){
			.action = goes ? APPLY_REMOVE : APPLY_KEEP,
			.name = name,
			.before = json_incref(value),
			.after = goes ? NULL : json_incref(value),
		};
	}
	json_decref(halted);
	json_decref(current);
}

/* The length of a combining accent or of a no-break or zero-width space at the start, or 0. */
static size_t unseen_length(const char *text)
{
	static const char *const others[] = {"\u00a0", "\u200b", "\u202f", "\ufeff"};
	unsigned char first = (unsigned char)text[0];

	if (first == 0xcc || (first == 0xcd && (unsigned char)text[1] < 0xb0))
		return 2;
	for (size_t i = 0; i < COUNT_OF(others); i++)
		if (strncmp(text, others[i], strlen(others[i])) == 0)
			return strlen(others[i]);
	return 0;
}

static bool has_unseen(const char *name)
{
	while (*name && !unseen_length(name))
		name++;
	return *name != '\0';
}

/* The name's plain ASCII, which is the same however its accents and spaces are encoded. */
static char *outline_of(const char *name)
{
	char *outline = xstrdup(name), *end = outline;

	for (; *name; name++) {
		bool has_accent =
			unseen_length(name + 1) && ((unsigned char)name[1] & 0xfe) == 0xcc;

		if (isascii((unsigned char)*name) && *name != ' ' && !has_accent)
			*end++ = *name;
	}
	*end = '\0';
	return outline;
}

/* An editor that encodes a name anew must not make a second tenant of it, and prune the first. */
static bool check_lookalikes(const struct apply_list *list, struct error *error)
{
	json_t *left_out = json_object();
	bool valid = true;

	for (size_t i = list->count; i-- > 0 && valid;) {
		const struct apply_item *item = &list->items[i];
		char *outline = outline_of(item->name);
		const char *other = json_string_value(find_named(left_out, outline));

		if (!item->source)
			set_named(left_out, outline, json_string(item->name));
		else if (!item->before && other && (has_unseen(item->name) || has_unseen(other)))
			valid = fail(error,
			             "line %zu: the cluster's %s '%s' has this name with its "
			             "accents or spaces encoded in "
			             "another way; copy it from `kvyard export`, or make the new "
			             "one with `%s add`",
			             item->source->line, list->kind->word, other, list->kind->word);
		free(outline);
	}
	json_decref(left_out);
	return valid;
}

/* Replaces a secret that is exactly ${VARIABLE}. It starts at offset in the member. */
static bool expand_secret(json_t *object, const char *member, size_t offset, struct error *error)
{
	const char *text = text_of(object, member), *secret = text + offset;

	if (strncmp(secret, "${", 2) != 0)
		return true;
	size_t length = strspn(secret + 2, VARIABLE_CHARACTERS);
	if (length == 0 || strcmp(secret + 2 + length, "}") != 0)
		return true;
	char *variable = xformat("%.*s", (int)length, secret + 2);
	const char *value = getenv(variable);
	char *whole = xformat("%.*s%s", (int)offset, text, value ? value : "");
	bool expanded =
		value && *value
			? put_text(object, member, whole, error)
			: fail(error, "%s: that variable is not set here, or is empty", text);
	free(whole);
	free(variable);
	return expanded;
}

static bool expand_secrets(json_t *input, struct error *error)
{
	json_t *server = json_object_get(input, "server"), *item;
	size_t i;

	json_array_foreach (json_object_get(server, "env"), i, item) {
		const char *text = text_of(item, "value"), *equals = strchr(text, '=');

		if (equals && !expand_secret(item, "value", (size_t)(equals + 1 - text), error))
			return false;
	}
	return expand_secret(server, "url_key", 0, error);
}

static bool is_as_exported(const struct apply_item *item)
{
	json_t *differences = entry_compare(item->before, item->source->entry);
	bool same = item->before && !item->is_halted && json_object_size(differences) == 0;

	json_decref(differences);
	return same;
}

/* An entry that reads as the cluster's own needs no input, and no look at its files or its hub. */
static bool make_inputs(struct apply_list *list, struct error *error)
{
	for (struct apply_item *item = list->items; item < list->items + list->count; item++) {
		if (!item->source)
			continue;
		if (is_as_exported(item)) {
			item->after = json_incref(item->before);
			continue;
		}
		if (list->kind == &model_entries && !*text_of(item->source->entry, "path") &&
		    !json_object_get(item->source->entry, "url")) {
			error_format(error, "it needs a path, or a url");
			return file_entry_blame(list->kind, item->source, error);
		}
		item->input = entry_to_input(list->kind, item->source->entry, error);
		if (!item->input || !expand_secrets(item->input, error))
			return file_entry_blame(list->kind, item->source, error);
		json_object_update_new(item->input,
		                       json_pack("{s:b,s:b}", "reset", true, "replace", true));
	}
	return true;
}

/* The commands take relative paths from the working directory, and so does --ca afterwards. */
static bool make_inputs_in(struct apply_plan *plan, const char *directory, struct error *error)
{
	int here = open(".", O_PATH | O_DIRECTORY | O_CLOEXEC);

	if (here < 0)
		return fail(error, "cannot open the working directory: %m");
	bool made = (chdir(directory) == 0 || fail(error, "cannot enter %s: %m", directory)) &&
	            make_inputs(&plan->tenants, error) && make_inputs(&plan->models, error);
	if (fchdir(here) != 0)
		made = fail(error, "cannot return to the working directory: %m");
	close(here);
	return made;
}

/* The frontend answers with the definition as it would store it, however the file spelled it. */
static bool check_item(const struct entry_kind *kind, struct apply_item *item,
                       const struct invocation *call, struct error *error)
{
	char *route = xformat("%s/check", kind->section);
	json_t *input = json_copy(item->input);

	json_object_set_new(input, "skip_names", json_true());
	json_t *definition = admin_ask(call, route, input, NULL, error);
	free(route);
	if (!definition)
		return file_entry_blame(kind, item->source, error);
	item->after = entry_from_definition(kind, definition);
	item->differences = entry_compare(item->before, item->after);
	if (!item->before)
		item->action = APPLY_CREATE;
	else if (item->is_halted || json_object_size(item->differences) > 0)
		item->action = APPLY_CHANGE;
	json_decref(definition);
	return true;
}

/* Removals come last, so they make no room. */
static bool check_list(struct apply_list *list, size_t limit, const struct invocation *call,
                       struct error *error)
{
	if (list->count > limit)
		return fail(error, "with those that exist, there would be more than %zu %s", limit,
		            list->kind->section);
	for (size_t i = 0; i < list->count; i++)
		if (list->items[i].input && !check_item(list->kind, &list->items[i], call, error))
			return false;
	return true;
}

const char *apply_plan_holder(const struct apply_plan *plan, const char *name)
{
	return json_string_value(find_named(plan->model_names, name));
}

static bool claim_name(struct apply_plan *plan, const struct apply_item *item, const char *name,
                       struct error *error)
{
	const char *holder = apply_plan_holder(plan, name);

	if (holder && item->source) {
		error_format(error, "'%s' is already a name of model %s", name, holder);
		return file_entry_blame(&model_entries, item->source, error);
	}
	set_named(plan->model_names, name, json_string(item->name));
	return true;
}

static bool claim_names(struct apply_plan *plan, bool of_file, struct error *error)
{
	for (size_t i = 0; i < plan->models.count; i++) {
		const struct apply_item *item = &plan->models.items[i];
		json_t *alias;
		size_t j;

		if (!item->after || (item->source != NULL) != of_file)
			continue;
		if (!claim_name(plan, item, item->name, error))
			return false;
		json_array_foreach (json_object_get(item->after, "alias"), j, alias)
			if (!claim_name(plan, item, json_string_value(alias), error))
				return false;
	}
	return true;
}

/* tenants has true for each that stays or comes, and false for each that goes. */
static bool check_tenant_of(const struct apply_item *model, const json_t *tenants,
                            struct error *error)
{
	const char *name = text_of(model->after, "tenant");
	const json_t *stays = find_named(tenants, name);

	if (!*name || json_is_true(stays) || (!stays && model->action == APPLY_KEEP))
		return true;
	if (!model->source)
		return fail(error, "--prune would remove tenant %s, which model %s is for", name,
		            model->name);
	if (stays)
		error_format(error, "its 'tenant' is %s, which --prune would remove", name);
	else
		error_format(error,
		             "its 'tenant' is %s, which is neither in the file nor in the cluster",
		             name);
	return file_entry_blame(&model_entries, model->source, error);
}

static bool check_tenants_of_models(const struct apply_plan *plan, struct error *error)
{
	json_t *tenants = json_object();
	bool valid = true;

	for (size_t i = 0; i < plan->tenants.count; i++)
		set_named(tenants, plan->tenants.items[i].name,
		          json_boolean(plan->tenants.items[i].after));
	for (size_t i = 0; i < plan->models.count && valid; i++)
		valid = check_tenant_of(&plan->models.items[i], tenants, error);
	json_decref(tenants);
	return valid;
}

/* Only a warning: a tenant may list a model before it exists, and its export must apply. */
static void warn_of_unknown_models(const struct apply_plan *plan)
{
	for (size_t i = 0; i < plan->tenants.count; i++) {
		const struct apply_item *tenant = &plan->tenants.items[i];
		json_t *model;
		size_t j;

		json_array_foreach (json_object_get(tenant->after, "model"), j, model) {
			if (!tenant->source || apply_plan_holder(plan, json_string_value(model)))
				continue;
			char *name = entry_show_value(model);
			fprintf(stderr,
			        "kvyard apply: warning: line %zu: tenant %s may use model %s, and "
			        "there will be no such model\n",
			        (size_t)count_of(tenant->source->lines, "model"), tenant->name,
			        name);
			free(name);
		}
	}
}

bool apply_plan_make(struct apply_plan *plan, const struct apply_request *request,
                     struct error *error)
{
	const struct cluster_file *file = request->file;

	*plan = (struct apply_plan){
		{.kind = &tenant_entries}, {.kind = &model_entries}, json_object()};
	if (request->prune && file->tenants.count + file->models.count == 0)
		return fail(error, "the file has no tenant and no model, so --prune is refused");
	json_t *definitions = admin_ask(request->call, "definitions", NULL, NULL, error);
	if (!definitions)
		return false;
	pair_up(&plan->tenants, &file->tenants, definitions, request->prune);
	pair_up(&plan->models, &file->models, definitions, request->prune);
	json_decref(definitions);
	bool valid = check_lookalikes(&plan->tenants, error) &&
	             check_lookalikes(&plan->models, error) &&
	             make_inputs_in(plan, request->directory, error) &&
	             check_list(&plan->tenants, MAX_TENANTS, request->call, error) &&
	             check_list(&plan->models, MAX_MODELS, request->call, error) &&
	             claim_names(plan, false, error) && claim_names(plan, true, error) &&
	             check_tenants_of_models(plan, error);
	if (valid)
		warn_of_unknown_models(plan);
	return valid;
}

static void finish_list(struct apply_list *list)
{
	for (size_t i = 0; i < list->count; i++) {
		json_decref(list->items[i].before);
		json_decref(list->items[i].after);
		json_decref(list->items[i].input);
		json_decref(list->items[i].differences);
	}
	free(list->items);
}

void apply_plan_finish(struct apply_plan *plan)
{
	finish_list(&plan->tenants);
	finish_list(&plan->models);
	json_decref(plan->model_names);
}
