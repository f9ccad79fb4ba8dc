/* Keeps a stream's usage from a client that did not ask for it, when the frontend did. No I/O. */
#pragma once

#include <event2/buffer.h>

/*
 * Moves the whole events from one buffer to the other, but for those that have only usage, and
 * without `"usage": null`. An event that is longer than any of those is not waited for.
 */
void usage_filter_pass(struct evbuffer *from, struct evbuffer *to);
