/* Keeps the directory in step with the workers' events, and answers from it. */
#pragma once

#include "frontend/control/control.h"

struct directory_sync *directory_sync_create(void);
void directory_sync_destroy(struct directory_sync *sync); /* once the bus has stopped */

void directory_sync_hear(struct control *control, const char *sender, const void *data,
                         size_t size);
/* After a heartbeat: asks for a dump if events were missed. */
void directory_sync_check(struct control *control, const struct node *node);
/* After the node has gone offline. */
void directory_sync_forget(struct control *control, const struct node *node);
/* Answers METHOD_LOCATE. */
void directory_sync_locate(struct control *control, const struct node *asker, struct stream *stream,
                           const void *data, size_t size);
