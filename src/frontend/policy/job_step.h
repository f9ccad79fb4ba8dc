/* What a frontend does next about one job. */
#pragma once

#include "base/words.h"
#include "frontend/state/jobs.h"
#include "model/hold.h"

enum job_phase {
	JOB_CLAIMED,        /* this frontend owns it */
	JOB_CHECKING_FILES, /* whether this frontend can read the checkpoint */
	JOB_FILES_MISSING,  /* it passes the job on, if it knows of a frontend that may do better */
	JOB_READY_TO_ORDER,
	JOB_ORDER_SENT,
	JOB_ORDER_ACCEPTED,
	JOB_ORDER_REFUSED,
};

/* An owner's progress with one revision of a job's record. Start it zeroed. */
struct job_progress {
	enum job_phase phase;
	struct digest target, kept; /* the specs that the order names; zeros for none */
	kvy_time next_order;
	kvy_time refused;
	struct error refusal;

	struct hold hold;
	uint64_t moved;   /* bytes that were hashed, sent or staged */
	uint64_t covered; /* the phase and pid whose deadline the hold already outlasts */
};

struct job_inputs {
	const struct cluster *cluster;
	const struct record *record; /* a job's, with no write under way */
	kvy_time now;
	int64_t unix_time;
	kvy_duration load_timeout; /* the frontend's override, or 0 */
	uint64_t hashed;           /* bytes, for a fetch of the worker that is waiting */
};

/* Some of its pointers are into itself. */
struct job_step {
	enum {
		STEP_WAIT,
		STEP_CHECK_FILES, /* of order.spec; then call job_hear_files() */
		STEP_SEND_ORDER,  /* order has no spec for an unload; then call job_hear_answer() */
		STEP_SAVE,        /* job */
		STEP_REMOVE,
	} action;
	Kvy__Job job;
	Kvy__Model order;
	struct error note;  /* for the log, unless it is empty */
	struct words blind; /* for words_finish() */
};

bool job_is_owned(const struct cluster *cluster, const Kvy__Job *job);
/* progress is used only for a job that job_is_owned(). */
void job_step(struct job_progress *progress, const struct job_inputs *inputs,
              struct job_step *step);

void job_hear_files(struct job_progress *progress, bool readable);
/* answered is false for an order that was lost. refusal is NULL for one that was accepted. */
void job_hear_answer(struct job_progress *progress, bool answered, const char *refusal,
                     kvy_time now);
