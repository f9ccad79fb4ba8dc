/* Keeps the directory in step with the workers' events, and answers from it. */
#pragma once

#include "frontend/state/nodes.h"

void directory_sync_hear(struct frontend *frontend, const char *sender, const void *data,
                         size_t size);
/* After a heartbeat: asks for a dump if events were missed. */
void directory_sync_check(struct node *node);
void directory_sync_forget(struct node *node);
/* Answers METHOD_LOCATE. */
void directory_sync_locate(struct frontend *frontend, struct stream *stream, const void *data,
                           size_t size);
