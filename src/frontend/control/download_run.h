/* Carries out the downloads that this frontend owns, and deletes files that are not needed. */
#pragma once

#include "frontend/control/sources.h"
#include "frontend/policy/download_step.h"

struct download_runs *download_runs_create(struct control *control);
/* What `model add` does to local files, a download does too. Call it before the first pass. */
void download_runs_set_checks(struct download_runs *runs, model_inspection *inspect,
                              model_check *check);
/* Cancels the work, and leaves the records to the next owner. Before sources_destroy(). */
void download_runs_stop(struct download_runs *runs);
void download_runs_destroy(struct download_runs *runs);
void download_runs_reconcile(struct download_runs *runs);

/* The record, with fresher figures if this frontend owns it. */
Kvy__Download download_runs_latest(const struct download_runs *runs, const Kvy__Download *download);
/* As pool_submit(), on threads that may wait on a source for minutes. */
bool download_runs_submit(struct download_runs *runs, loop_task *work, loop_task *done,
                          void *context);
