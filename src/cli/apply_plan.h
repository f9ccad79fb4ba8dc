/* What `apply` has to change, found and checked without changing anything. */
#pragma once

#include "cli/cluster_file.h"

enum apply_action {
	APPLY_KEEP,
	APPLY_CREATE,
	APPLY_CHANGE,
	APPLY_REMOVE,
};

/* One tenant or model, of the file or the cluster or both. */
struct apply_item {
	enum apply_action action;
	const char *name;
	const struct file_entry *source; /* NULL if the file lacks it */
	json_t *before, *after;          /* entries; NULL where it does not exist */
	json_t *input;                   /* to create or change it */
	json_t *differences;             /* as entry_compare() gives them */
	bool is_halted;                  /* its update is to be resumed */
};

struct apply_list {
	const struct entry_kind *kind;
	struct apply_item *items; /* the file's in its order, and then the rest */
	size_t count;
};

struct apply_plan {
	struct apply_list tenants, models;
	json_t *model_names; /* afterwards: each name and alias in lower case, with its model's name
	                      */
};

struct apply_request {
	const struct invocation *call;
	const struct cluster_file *file;
	const char *directory; /* where the file's relative paths start */
	bool prune;
};

/* The plan points into the file. It needs apply_plan_finish() even when this fails. */
bool apply_plan_make(struct apply_plan *plan, const struct apply_request *request,
                     struct error *error);
void apply_plan_finish(struct apply_plan *plan);
/* The model that is to have this name or alias, or NULL. */
const char *apply_plan_holder(const struct apply_plan *plan, const char *name);
