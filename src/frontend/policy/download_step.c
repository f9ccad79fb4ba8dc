#include "frontend/policy/download_step.h"
#include "base/message.h"
#include "frontend/policy/access.h"
#include "frontend/policy/fit.h"
#include "frontend/policy/registration.h"
#include "frontend/policy/update.h"
#include "frontend/state/roles.h"

#define REPORT_PERIOD (2 * SECOND)

bool download_is_owned(const struct cluster *cluster, const Kvy__Download *download)
{
	return !*download->error && strcmp(download->owner, cluster->name) == 0;
}

Kvy__Download download_with_work(const Kvy__Download *download, const struct download_work *work)
{
	Kvy__Download latest = *download;

	if (work->stage == WORK_FETCHING || work->stage == WORK_HASHING) {
		latest.phase = work->stage == WORK_FETCHING ? DOWNLOAD_FETCHING : DOWNLOAD_HASHING;
		latest.done = work->done;
		latest.trouble = (char *)(work->trouble ? work->trouble : "");
	}
	return latest;
}

static void report(const Kvy__Download *download, struct download_work *work, kvy_time now,
                   struct download_step *step)
{
	step->record = download_with_work(download, work);
	if (now - work->reported < REPORT_PERIOD ||
	    (step->record.done == download->done && step->record.phase == download->phase &&
	     strcmp(step->record.trouble, download->trouble) == 0))
		return;
	work->reported = now;
	step->action = DOWNLOAD_SAVE;
}

static void fail_download(struct download_step *step, const char *cause)
{
	error_format(&step->note, "the download of model %s has failed: %s",
	             step->record.spec->name, cause);
	step->record.error = step->note.message;
	step->record.trouble = "";
	step->action = DOWNLOAD_SAVE;
}

static void commit(const struct cluster *cluster, struct download_work *work, model_check *check,
                   kvy_time now, struct download_step *step)
{
	const Kvy__Download *download = &step->record;
	const struct record *record =
		records_find(cluster->records, RECORD_MODEL, download->spec->name, NULL);
	const Kvy__Model *known = record ? record->value : NULL;
	struct digest digest = registration_digest(work->spec);
	Kvy__Model wanted = KVY__MODEL__INIT;
	struct error error;

	if (record && record->writing)
		return;
	wanted.spec = (Kvy__ModelSpec *)work->spec;
	wanted.spec_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	wanted.created = known ? known->created : download->created;
	wanted.policy = registration_merge_policy(download->earlier_policy, download->policy,
	                                          known ? known->policy : NULL);
	if (known && work->has_written && record->revision > work->replaced_revision &&
	    bytes_equal(known->spec_digest, wanted.spec_digest) &&
	    messages_equal(known->policy, wanted.policy)) {
		error_format(&step->note, "downloaded model %s from %s", work->spec->name,
		             work->spec->path);
		step->action = DOWNLOAD_REMOVE;
	} else if (registration_check_size(wanted.spec, &error) &&
	           check(cluster, &wanted, &error) &&
	           (step->model = update_begin(cluster, known, &wanted, now, &error))) {
		work->has_written = true;
		work->replaced_revision = record ? record->revision : 0;
		step->action = DOWNLOAD_WRITE_MODEL;
	} else {
		fail_download(step, error.message);
	}
	message_free(wanted.policy);
}

static void take_over(const struct cluster *cluster, struct download_step *step)
{
	error_format(&step->note, "took over the download of model %s", step->record.spec->name);
	step->record.owner = (char *)cluster->name;
	if (step->record.phase != DOWNLOAD_FETCHING)
		step->record.done = 0;
	step->record.phase = DOWNLOAD_FETCHING;
	step->record.trouble = "";
	step->action = DOWNLOAD_SAVE;
}

void download_step(const struct cluster *cluster, const Kvy__Download *download,
                   struct download_work *work, model_check *check, kvy_time now,
                   struct download_step *step)
{
	step->action = DOWNLOAD_WAIT;
	step->record = *download;
	step->model = NULL;
	step->note.message[0] = '\0';
	if (*download->error)
		return;
	if (!work) {
		if (cluster_frontend_is_dead(cluster, download->owner, now))
			take_over(cluster, step);
	} else if (work->stage == WORK_UNSTARTED) {
		work->reported = now;
		step->action = DOWNLOAD_START;
	} else if (work->stage == WORK_FAILED) {
		fail_download(step, work->error);
	} else if (work->stage != WORK_DONE) {
		report(download, work, now, step);
	} else if (download->phase != DOWNLOAD_COMMITTING) {
		step->record.phase = DOWNLOAD_COMMITTING;
		step->record.done = download->bytes;
		step->record.trouble = "";
		step->action = DOWNLOAD_SAVE;
	} else if (cluster_is_known(cluster, now)) {
		/* An update must know which nodes serve the earlier revision. */
		commit(cluster, work, check, now, step);
	}
}

bool download_check_room(const struct cluster *cluster, const Kvy__Model *model, kvy_time now,
                         struct error *error)
{
	const struct node *example = NULL;
	struct error why;
	size_t count = 0;

	NODES_EACH (node, cluster) {
		if (!node_is_active(node) || !node_may_serve(node, model))
			continue;
		if (fit_check(node, model, &why) != FIT_NEVER)
			return true;
		example = node;
		count++;
	}
	return !example || !cluster_is_known(cluster, now) ||
	       fail(error, "no node can run model %s, so nothing was downloaded: %s %s%s",
	            model->spec->name, example->name, why.message,
	            count > 1 ? "; for the others, see `kvyard node ls`" : "");
}

const Kvy__Download *download_for_request(const struct cluster *cluster, const Kvy__Tenant *tenant,
                                          const char *name)
{
	RECORDS_EACH (record, cluster->records, RECORD_DOWNLOAD) {
		const Kvy__Download *download = record->value;
		Kvy__Model model = KVY__MODEL__INIT;

		model.spec = download->spec;
		model.policy = download->policy;
		if (model_name_like(&model, name) && access_allows_model(tenant, &model) &&
		    !cluster_model(cluster, model.spec->name))
			return download;
	}
	return NULL;
}
