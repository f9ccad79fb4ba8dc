/*
 * A download's next step. Its owner fetches and hashes the files, marks the record as committing,
 * writes the Model, and removes the record. A cancel and that mark are writes to one record, so
 * only one of them succeeds. Any frontend takes over from a dead owner.
 */
#pragma once

#include "frontend/state/downloads.h"

/* What the owner knows of its own work. It starts zeroed. */
struct download_work {
	enum {
		WORK_UNSTARTED,
		WORK_FETCHING,
		WORK_HASHING,
		WORK_DONE,
		WORK_FAILED,
	} stage;
	uint64_t done;              /* of the stage's bytes */
	const char *trouble;        /* or NULL */
	const char *error;          /* once it has failed */
	const Kvy__ModelSpec *spec; /* once it is done */

	kvy_time reported;
	bool has_written;
	uint64_t replaced_revision; /* of the Model's record, when it did */
};

/* The admin's rules for a model's policy, which may have ceased to hold since `model add`. */
typedef bool model_check(const struct cluster *cluster, const Kvy__Model *model,
                         struct error *error);

struct download_step {
	enum {
		DOWNLOAD_WAIT,
		DOWNLOAD_START,
		DOWNLOAD_SAVE,        /* record */
		DOWNLOAD_WRITE_MODEL, /* model */
		DOWNLOAD_REMOVE,
	} action;
	Kvy__Download record;
	Kvy__Model *model; /* for message_free() */
	struct error note; /* for the log, or empty */
};

bool download_is_owned(const struct cluster *cluster, const Kvy__Download *download);
/* The record, with the owner's latest figures. */
Kvy__Download download_with_work(const Kvy__Download *download, const struct download_work *work);
/* work is NULL unless the download is owned. */
void download_step(const struct cluster *cluster, const Kvy__Download *download,
                   struct download_work *work, model_check *check, kvy_time now,
                   struct download_step *step);

/* False, with a reason, if selected nodes are online and none could ever run it. */
bool download_check_room(const struct cluster *cluster, const Kvy__Model *model, kvy_time now,
                         struct error *error);
/* The download of a model that is not registered yet, if the tenant may use it; or NULL. */
const Kvy__Download *download_for_request(const struct cluster *cluster, const Kvy__Tenant *tenant,
                                          const char *name);
