/* Drives load and unload jobs. A job is a record; commands and requests only write it and wait. */
#pragma once

#include "frontend/fleet.h"

/* Does nothing while an earlier write of that job is under way: poll, and ask again. */
void jobs_request(struct frontend *frontend, const char *model, const char *node,
                  Kvy__Job__Goal goal);
void jobs_review(struct frontend *frontend);
void jobs_finish(struct frontend *frontend);
