/* Drives load and unload jobs. A job is a record; commands and requests only write it and wait. */
#pragma once

#include "frontend/state/nodes.h"

#define GOAL_LOAD KVY__JOB__GOAL__LOAD
#define GOAL_UNLOAD KVY__JOB__GOAL__UNLOAD

enum job_state {
	JOB_NONE,
	JOB_WRITING, /* about to be in another state */
	JOB_LOADING,
	JOB_UNLOADING,
	JOB_FAILED,
};

/* *record, unless NULL, receives the job's record or NULL. */
enum job_state jobs_state(const struct node *node, const char *model, const struct record **record);
/* Does nothing in JOB_WRITING: poll, and ask again. */
void jobs_request(const struct node *node, const char *model, Kvy__Job__Goal goal);
/* Leaves a failed job for a replica that failed after its load, so that retries back off. */
void jobs_record_crash(const struct node *node, const Kvy__Replica *replica);
void jobs_reconcile(struct frontend *frontend);
void jobs_finish(struct frontend *frontend);
