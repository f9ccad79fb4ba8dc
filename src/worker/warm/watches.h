/* Serves METHOD_WATCH: names the blocks that one request has found in the store or put there. */
#pragma once

#include "worker/directory/directory.h"

void block_watch_accept(struct worker_directory *directory, struct loop *loop,
                        struct stream *stream, const void *data, size_t size);
/* As the request goes to its engine. grant is empty if that has no use of the store. */
void block_watch_bind(struct worker_directory *directory, uint64_t ticket, const char *grant);
void block_watch_note(struct worker_directory *directory, const struct grant_use *use);
