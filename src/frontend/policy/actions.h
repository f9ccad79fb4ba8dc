/* The writes that a policy asks for. control/ carries them out. */
#pragma once

#include "frontend/state/jobs.h"

/* Its pointers into the cluster hold until the cluster next changes. */
struct action {
	enum {
		ACTION_START_JOB,    /* node, model, goal */
		ACTION_RECORD_CRASH, /* node, replica: leaves a failed job, so that retries back off
		                      */
		ACTION_WRITE_MODEL,  /* record */
	} kind;
	const struct node *node;
	const char *model;
	Kvy__Job__Goal goal;
	const Kvy__Replica *replica;
	Kvy__Model *record;
	char *reason; /* for the log, or NULL */
};

/* Empty when zeroed. */
struct actions {
	struct action *items;
	size_t count;
};

/* Each takes over reason. */
void actions_start_job(struct actions *actions, const struct node *node, const char *model,
                       Kvy__Job__Goal goal, char *reason);
void actions_record_crash(struct actions *actions, const struct node *node,
                          const Kvy__Replica *replica);
void actions_write_model(struct actions *actions, const Kvy__Model *model, char *reason);
/* Leaves the list empty. */
void actions_finish(struct actions *actions);
