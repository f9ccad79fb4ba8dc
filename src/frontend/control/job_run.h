/* Carries out job_step() for every job. Commands and requests only write a job, and wait. */
#pragma once

#include "frontend/control/control.h"

void job_runs_reconcile(struct control *control);
void job_runs_finish(struct control *control);
