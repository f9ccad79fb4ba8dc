/*
 * The asking end of a link, which waits on its caller's thread. A failure is KVY_MISS_UNAVAILABLE,
 * KVY_MISS_TIMEOUT or KVY_CANCELLED, and closes the link.
 */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "link/address.h"
#include "link/link.h"

/* When to give up. */
struct link_timeout {
	kvy_time deadline;
	kvy_duration stall; /* the longest wait for one byte; 0 for any */
	kvy_cancel *cancel;
};

/* KVY_OK while there is time left and nobody has cancelled. */
kvy_status timeout_check(const struct link_timeout *timeout);
/* At least 1. */
uint32_t timeout_left_ms(const struct link_timeout *timeout);

/* Connects and exchanges hellos. error may be NULL. */
kvy_status channel_open(struct link *link, const struct address *address,
                        const struct link_timeout *timeout, struct error *error);
/* Waits as the flow asks. False when there is nothing more to do, with the result in *status. */
bool channel_again(struct link *link, enum flow flow, const struct link_timeout *timeout,
                   kvy_status *status);
bool channel_is_open(const struct link *link);
/* Whether it is open, with nothing unread and no sign that the other side has gone. */
bool channel_is_idle(const struct link *link);
/* Closes it because the other side broke the protocol. */
kvy_status channel_break(struct link *link);

/* Sends what is queued, then size bytes of data. */
kvy_status channel_send(struct link *link, const void *data, size_t size,
                        const struct link_timeout *timeout);
/* The same with bytes of a file. The process must ignore SIGPIPE. */
kvy_status channel_send_file(struct link *link, int file, off_t offset, size_t size,
                             const struct link_timeout *timeout);
/* Sends what is queued, then takes the next frame. */
kvy_status channel_receive(struct link *link, struct frame *frame,
                           const struct link_timeout *timeout);
kvy_status channel_receive_payload(struct link *link, struct payload *payload,
                                   const struct link_timeout *timeout);

/*
 * The next answer to a get: KVY_OK for a block of at most capacity bytes, or why there is none.
 * A refusal leaves the link open.
 */
kvy_status channel_receive_head(struct link *link, size_t capacity, struct block_head *head,
                                const struct link_timeout *timeout);
/* Fills runs with that block's payload, and verifies it. *received, unless NULL, is what came. */
kvy_status channel_receive_block(struct link *link, const struct block_name *name,
                                 const struct block_head *head, const struct iovec *runs,
                                 const struct link_timeout *timeout, size_t *received);
/* Drops the `unread` answers left of a get, then reports a block that did not verify. */
void channel_report_mismatch(struct link *link, size_t unread, const struct wanted *block,
                             const struct link_timeout *timeout);
