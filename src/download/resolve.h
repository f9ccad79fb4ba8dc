/* From a name to the files that it stands for now, with their sizes and hashes. */
#pragma once

#include "download/name.h"
#include "download/selection.h"

/* Call it on the main thread, before any other thread resolves or fetches. */
void remote_start_library(void);

/*
 * The files that are wanted, for message_free(); and in *pinned, for the caller to free, the name
 * with its revision. Blocks.
 */
Kvy__Remote *remote_resolve(const struct remote_name *name, const struct remote_wants *wants,
                            struct remote_progress *progress, char **pinned, struct error *error);
