#include "frontend/control/control.h"
#include "base/log.h"

#include <sys/param.h>
#include <utlist.h>

void control_changed(struct control *control)
{
	if (!control->pass_due)
		timer_once(control->pass_timer, MAX(control->rested - clock_now(), 0));
	control->pass_due = true;
}

void control_wait(struct control *control, struct waiter *waiter)
{
	if (!waiter->prev)
		DL_APPEND(control->waiters, waiter);
}

void control_unwait(struct control *control, struct waiter *waiter)
{
	if (waiter->prev)
		DL_DELETE(control->waiters, waiter);
	waiter->prev = NULL;
}

struct stream *control_call(struct control *control, const struct node *node, Kvy__Method method,
                            const struct stream_handlers *handlers, void *context)
{
	struct stream *stream = stream_open(control->bus, node->name, method, handlers, context);

	stream_address(stream, node->heartbeat->boot);
	return stream;
}

static void fill_job(const struct control *control, const struct action *action,
                     const struct job_status *status, Kvy__Job *job)
{
	const Kvy__Model *model = cluster_model(&control->cluster, action->model);

	job->model = (char *)action->model;
	job->node = (char *)action->node->name;
	if (action->kind == ACTION_RECORD_CRASH) {
		job->error = *action->replica->error ? action->replica->error : "the engine failed";
		job->failures = 1;
		job->spec_digest = action->replica->spec_digest;
		return;
	}
	if (status->state == JOB_FAILED && model && !job_predates_update(status->record, model)) {
		job->failures = status->job->failures;
		job->spec_digest = status->job->spec_digest;
	}
	job->goal = action->goal;
	job->owner = (char *)control->cluster.name;
	job->started = clock_unix_ms() / 1000;
}

/* False if an earlier action is already writing that job. */
static bool write_job(struct control *control, const struct action *action)
{
	const struct job_status status = job_status(&control->cluster, action->node, action->model);
	Kvy__Job job = KVY__JOB__INIT;

	if (status.state == JOB_WRITING)
		return false;
	fill_job(control, action, &status, &job);
	mirror_write(control->mirror, RECORD_JOB, job.model, job.node, &job, NULL, NULL);
	return true;
}

void control_apply(struct control *control, struct actions *actions)
{
	for (size_t i = 0; i < actions->count; i++) {
		const struct action *action = &actions->items[i];

		if (action->kind == ACTION_WRITE_MODEL)
			control_write(control, RECORD_MODEL, action->record->spec->name,
			              action->record, NULL, NULL);
		else if (!write_job(control, action))
			continue;
		if (action->reason)
			log_line(action->record && *action->record->halted, NULL, "%s",
			         action->reason);
	}
	actions_finish(actions);
}

void control_write(struct control *control, enum record_kind kind, const char *name,
                   const void *value, void (*done)(void *context, enum write_result result),
                   void *context)
{
	mirror_write(control->mirror, kind, name, NULL, value, done, context);
}
