/* Checks that staged files are unchanged, off the loop, since shared storage may be hung. */
#pragma once

#include "checkpoint/staging.h"
#include "loop/pool.h"

/*
 * Calls done once, never at once; failure is NULL for files that are intact. The staging must not
 * be released until then. NULL when the pool is full.
 */
struct file_check *file_check_start(struct pool *pool, struct staging *staging,
                                    void (*done)(void *context, const char *failure),
                                    void *context);
/* No callback follows. Takes over the staging, and releases it once the thread has let go of it. */
void file_check_abandon(struct file_check *check);
