/* A job is the record of a load or an unload of one model on one node. */
#pragma once

#include "frontend/state/cluster.h"

#define GOAL_LOAD KVY__JOB__GOAL__LOAD
#define GOAL_UNLOAD KVY__JOB__GOAL__UNLOAD

enum job_state {
	JOB_NONE,
	JOB_WRITING, /* about to be in another state */
	JOB_LOADING,
	JOB_UNLOADING,
	JOB_FAILED,
};

struct job_status {
	enum job_state state;
	const struct record *record; /* or NULL */
	const Kvy__Job *job;         /* or NULL */
	/* The node has been heard since the job last changed, so its heartbeat has the outcome. */
	bool is_reported;
};

struct job_status job_status(const struct cluster *cluster, const struct node *node,
                             const char *model);

/* Whether the job's last load failed, and was of that spec. */
bool job_has_failed(const Kvy__Job *job, ProtobufCBinaryData spec_digest);
/* Whether the record is from before the model's update was begun or resumed. */
bool job_predates_update(const struct record *job, const Kvy__Model *model);
