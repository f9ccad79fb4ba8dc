#include "frontend/state/jobs.h"
#include "base/message.h"

static enum job_state state_of(const struct record *record)
{
	const Kvy__Job *job = record ? record->value : NULL;

	if (record && record->writing)
		return JOB_WRITING;
	if (!job)
		return JOB_NONE;
	if (job->goal == GOAL_UNLOAD)
		return JOB_UNLOADING;
	return *job->error ? JOB_FAILED : JOB_LOADING;
}

struct job_status job_status(const struct cluster *cluster, const struct node *node,
                             const char *model)
{
	const struct record *record = records_find(cluster->records, RECORD_JOB, model, node->name);

	return (struct job_status){state_of(record), record, record ? record->value : NULL,
	                           !record || node->heard > record->changed};
}

bool job_has_failed(const Kvy__Job *job, ProtobufCBinaryData spec_digest)
{
	return job && *job->error && bytes_equal(job->spec_digest, spec_digest);
}

bool job_predates_update(const struct record *job, const Kvy__Model *model)
{
	return model->previous && job->revision <= model->update_since;
}
