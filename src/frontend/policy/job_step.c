#include "frontend/policy/job_step.h"
#include "base/message.h"
#include "base/units.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/order.h"
#include "model/budget.h"

#include <sys/param.h>

#define REORDER_DELAY SECOND

struct job_turn {
	struct job_progress *progress;
	const struct job_inputs *inputs;
	struct job_step *step;
	const Kvy__Model *model; /* or NULL */
	const struct node *node; /* or NULL */
};

static bool has_failed(const Kvy__Job *job)
{
	return job->goal == GOAL_LOAD && *job->error;
}

bool job_is_owned(const struct cluster *cluster, const Kvy__Job *job)
{
	return !has_failed(job) && strcmp(job->owner, cluster->name) == 0;
}

void job_hear_files(struct job_progress *progress, bool readable)
{
	if (progress->phase == JOB_CHECKING_FILES)
		progress->phase = readable ? JOB_READY_TO_ORDER : JOB_FILES_MISSING;
}

void job_hear_answer(struct job_progress *progress, bool answered, const char *refusal,
                     kvy_time now)
{
	progress->phase = !answered ? JOB_READY_TO_ORDER
	                  : refusal ? JOB_ORDER_REFUSED
	                            : JOB_ORDER_ACCEPTED;
	progress->refused = now;
	error_format(&progress->refusal, "%s", refusal ? refusal : "");
}

static void send_order(const struct job_turn *turn)
{
	struct job_progress *progress = turn->progress;

	if (!turn->node || !turn->node->online || progress->phase == JOB_ORDER_SENT ||
	    turn->inputs->now < progress->next_order)
		return;
	progress->phase = JOB_ORDER_SENT;
	progress->next_order = turn->inputs->now + REORDER_DELAY;
	turn->step->action = STEP_SEND_ORDER;
}

/* It has no deadline: a node that is away is told when it returns. */
static void step_unload(const struct job_turn *turn)
{
	Kvy__Job *job = &turn->step->job;
	bool is_accepted = turn->progress->phase == JOB_ORDER_ACCEPTED;

	if (is_accepted && !node_has_model(turn->node, job->model)) {
		job->goal = GOAL_LOAD;
		turn->step->action = *job->error ? STEP_SAVE : STEP_REMOVE;
	} else if (!is_accepted ||
	           (turn->node->heard >= turn->progress->next_order &&
	            node_other_replica(turn->node, job->model, (ProtobufCBinaryData){0}))) {
		/* A second worker on the node's join file may have obeyed in its place. */
		send_order(turn);
	}
}

static void fail_load(const struct job_turn *turn, const char *error)
{
	struct job_step *step = turn->step;
	Kvy__Job *job = &step->job;

	job->failures =
		bytes_equal(job->spec_digest, step->order.spec_digest) ? job->failures + 1 : 1;
	job->spec_digest = step->order.spec_digest;
	job->error = (char *)error;
	step->action = STEP_SAVE;
}

static void fail_for_time(const struct job_turn *turn, enum hold_state state,
                          const Kvy__Replica *replica)
{
	struct job_step *step = turn->step;
	Kvy__Job *job = &step->job;
	struct phrase staged = format_size(replica ? replica->staged_bytes : 0);

	if (state == HOLD_BOUNDED)
		error_format(&step->note,
		             "loading model %s on node %s reached the 24h bound of one job with %s "
		             "staged; load it again to go on from there",
		             job->model, job->node, staged.text);
	else if (replica && replica->phase == KVY__REPLICA__PHASE__STAGING)
		error_format(&step->note,
		             "staging model %s to node %s stalled at %s of %s: no byte moved for "
		             "%s%s%s; load it again to go on from there",
		             job->model, job->node, staged.text,
		             format_size(step->order.spec->bytes).text,
		             format_duration(HOLD_STALL_WINDOW).text, *replica->trouble ? ": " : "",
		             replica->trouble);
	else
		error_format(&step->note,
		             "node %s stopped reporting on model %s; see `kvyard node ls`",
		             job->node, job->model);
	fail_load(turn, step->note.message);
	/*
	 * An unload stops what is still running, and the error then stays. It would stop an
	 * update's old replica too, so there the halt sees to the new one.
	 */
	if (!turn->model->previous || !bytes_equal(job->spec_digest, turn->model->spec_digest))
		job->goal = GOAL_UNLOAD;
}

static void start_hold(const struct job_turn *turn)
{
	const struct job_inputs *inputs = turn->inputs;
	struct hold *hold = &turn->progress->hold;
	int64_t age = inputs->unix_time - turn->step->job.started;

	*hold = hold_start(inputs->now,
	                   inputs->load_timeout
	                           ? inputs->load_timeout
	                           : duration_of_ms(turn->model->policy->load_timeout_ms));
	if (age > 0)
		hold->bound -= age * SECOND;
	turn->progress->covered = 0;
}

static void renew_hold(const struct job_turn *turn, const Kvy__Replica *replica)
{
	struct job_progress *progress = turn->progress;
	const Kvy__Server *server = turn->step->order.spec->server;
	kvy_time now = turn->inputs->now;
	uint64_t moved = replica->staged_bytes + turn->inputs->hashed + turn->node->bytes_sent;
	uint64_t stage = (uint64_t)replica->phase << 32 | replica->pid;

	if (replica->phase == KVY__REPLICA__PHASE__STAGING && moved != progress->moved)
		hold_progress(&progress->hold, now);
	progress->moved = moved;
	if (stage == progress->covered)
		return;
	progress->covered = stage;
	if (replica->phase == KVY__REPLICA__PHASE__LOADING)
		hold_enter_load(&progress->hold, now, budget_duration(replica->budget));
	else if (replica->phase == KVY__REPLICA__PHASE__INSTALLING && server)
		hold_enter_load(&progress->hold, now, duration_of_ms(server->install_timeout_ms));
}

static struct digest digest_in(ProtobufCBinaryData bytes)
{
	struct digest digest = {0};

	if (bytes.len == DIGEST_SIZE)
		memcpy(digest.bytes, bytes.data, DIGEST_SIZE);
	return digest;
}

/* The model's record may change what the job is for. False while an outdated order is on its way.
 */
static bool follow_order(const struct job_turn *turn)
{
	struct job_progress *progress = turn->progress;
	const struct digest target = digest_in(turn->step->order.spec_digest);
	const struct digest kept = digest_in(turn->step->order.previous_digest);
	bool same_target = digest_matches(&progress->target, &target, DIGEST_SIZE);

	if (same_target && digest_matches(&progress->kept, &kept, DIGEST_SIZE))
		return true;
	if (progress->phase == JOB_ORDER_SENT || progress->phase == JOB_CHECKING_FILES)
		return false;
	if (!same_target)
		start_hold(turn);
	progress->phase = same_target ? MIN(progress->phase, JOB_READY_TO_ORDER) : JOB_CLAIMED;
	progress->target = target;
	progress->kept = kept;
	progress->next_order = 0;
	return true;
}

/* One that cannot see the files passes the job on. The last keeps it: the worker may need none. */
static bool keeps_job(const struct job_turn *turn)
{
	const struct cluster *cluster = turn->inputs->cluster;
	struct job_step *step = turn->step;
	Kvy__Job *job = &step->job;
	const char *other = cluster_other_frontend(cluster, job->blind, job->n_blind);

	if (!step->order.spec->revision.len || turn->progress->phase >= JOB_READY_TO_ORDER ||
	    (!other && cluster_is_known(cluster, turn->inputs->now)))
		return true;
	if (turn->progress->phase == JOB_CLAIMED) {
		turn->progress->phase = JOB_CHECKING_FILES;
		step->action = STEP_CHECK_FILES;
	} else if (turn->progress->phase == JOB_FILES_MISSING && other) {
		for (size_t i = 0; i < job->n_blind; i++)
			words_add(&step->blind, xstrdup(job->blind[i]));
		words_add(&step->blind, xstrdup(cluster->name));
		job->blind = step->blind.items;
		job->n_blind = step->blind.count;
		job->owner = (char *)other;
		step->action = STEP_SAVE;
	}
	return false;
}

/* Whether the node still runs a replica of the model that the order stops. */
static bool has_leftover(const struct node *node, const Kvy__Model *order)
{
	const Kvy__Replica *other = node_other_replica(node, order->spec->name, order->spec_digest);

	return other && !bytes_equal(other->spec_digest, order->previous_digest);
}

/* The order was refused, or has yet to be obeyed. */
static void step_order(const struct job_turn *turn)
{
	const struct job_progress *progress = turn->progress;
	const struct node *node = turn->node;
	struct error why;

	/* Another load took the room first: those who wait place the model again. */
	if (node && node->online && progress->phase != JOB_ORDER_SENT &&
	    !node_serves(node, turn->step->order.spec_digest) &&
	    fit_check(node, &turn->step->order, &why) != FIT_NOW) {
		turn->step->action = STEP_REMOVE;
	} else if (progress->phase != JOB_ORDER_REFUSED) {
		if (keeps_job(turn))
			send_order(turn);
	} else if (!node || !node->online || node->heard > progress->refused) {
		/* Only a later heartbeat shows that it was not such a race. */
		fail_load(turn, progress->refusal.message);
	}
}

static void step_load(const struct job_turn *turn)
{
	const Kvy__Model *order = &turn->step->order;

	turn->step->order = order_for(turn->inputs->cluster, turn->node, turn->model);
	bool is_current = follow_order(turn);
	const Kvy__Replica *replica = node_replica(turn->node, order->spec_digest);
	bool obeyed = replica && replica->order_revision >= turn->inputs->record->revision;

	if (obeyed)
		renew_hold(turn, replica);
	enum hold_state state = hold_check(&turn->progress->hold, turn->inputs->now);
	bool settled = obeyed && !has_leftover(turn->node, order);
	if (settled && replica->phase == KVY__REPLICA__PHASE__READY)
		turn->step->action = STEP_REMOVE;
	else if (obeyed && replica->phase == KVY__REPLICA__PHASE__FAILED)
		fail_load(turn, *replica->error ? replica->error : "the load failed");
	else if (state != HOLD_LIVE && !(obeyed && replica->phase == KVY__REPLICA__PHASE__READY))
		fail_for_time(turn, state, replica);
	else if (obeyed && !settled && is_current)
		send_order(turn);
	else if (!obeyed && is_current)
		step_order(turn);
}

void job_step(struct job_progress *progress, const struct job_inputs *inputs, struct job_step *step)
{
	const struct cluster *cluster = inputs->cluster;
	Kvy__Job *job = &step->job;

	step->action = STEP_WAIT;
	step->job = *(const Kvy__Job *)inputs->record->value;
	step->order = (Kvy__Model)KVY__MODEL__INIT;
	step->note.message[0] = '\0';
	step->blind = (struct words){0};
	const struct job_turn turn = {progress, inputs, step, cluster_model(cluster, job->model),
	                              cluster_node(cluster, job->node)};

	if (!cluster_member(cluster, job->node)) {
		step->action = STEP_REMOVE;
	} else if (has_failed(job)) {
		if (!turn.model || !model_has_revision(turn.model, job->spec_digest))
			step->action = STEP_REMOVE;
	} else if (!job_is_owned(cluster, job)) {
		if (!cluster_frontend_is_dead(cluster, job->owner, inputs->now))
			return;
		error_format(&step->note, "took over the job of model %s on node %s", job->model,
		             job->node);
		job->owner = (char *)cluster->name;
		step->action = STEP_SAVE;
	} else if (job->goal == GOAL_UNLOAD) {
		step_unload(&turn);
	} else if (turn.model) {
		step_load(&turn);
	} else {
		job->goal = GOAL_UNLOAD;
		step->action = STEP_SAVE;
	}
}
