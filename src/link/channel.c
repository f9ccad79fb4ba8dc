#include "link/channel.h"
#include "block/checksum.h"

#include <errno.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/param.h>
#include <unistd.h>

struct kvy_cancel {
	atomic_bool triggered;
	int bell; /* never read, so it wakes every wait from then on */
};

kvy_cancel *kvy_cancel_create(void)
{
	kvy_cancel *cancel = calloc(1, sizeof(*cancel));

	if (!cancel)
		return NULL;
	cancel->bell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (cancel->bell >= 0)
		return cancel;
	free(cancel);
	return NULL;
}

void kvy_cancel_trigger(kvy_cancel *cancel)
{
	if (!cancel)
		return;
	cancel->triggered = true;
	eventfd_write(cancel->bell, 1);
}

void kvy_cancel_destroy(kvy_cancel *cancel)
{
	if (!cancel)
		return;
	close(cancel->bell);
	free(cancel);
}

kvy_status timeout_check(const struct link_timeout *timeout)
{
	if (timeout->cancel && timeout->cancel->triggered)
		return KVY_CANCELLED;
	return clock_now() < timeout->deadline ? KVY_OK : KVY_MISS_TIMEOUT;
}

uint32_t timeout_left_ms(const struct link_timeout *timeout)
{
	kvy_duration left = (timeout->deadline - clock_now()) / MILLISECOND;

	return (uint32_t)MAX(1, MIN(left, KVY_MAX_WAIT_MS));
}

static kvy_status await(struct transport *transport, enum flow flow,
                        const struct link_timeout *timeout)
{
	struct pollfd watches[] = {
		{.fd = transport->fd, .events = flow == FLOW_WANT_READ ? POLLIN : POLLOUT},
		{.fd = timeout->cancel ? timeout->cancel->bell : -1, .events = POLLIN},
	};
	kvy_time now = clock_now();
	kvy_time end = timeout->deadline;

	if (timeout->stall)
		end = MIN(end, now + timeout->stall);
	for (; now < end; now = clock_now()) {
		kvy_duration wait = transport->batch ? MIN(end - now, BATCH_TIME) : end - now;
		const struct timespec left = {wait / SECOND, wait % SECOND};
		int ready = ppoll(watches, 2, &left, NULL);

		if (ready > 0)
			return watches[1].revents ? KVY_CANCELLED : KVY_OK;
		if (ready < 0 && errno != EINTR)
			return KVY_MISS_UNAVAILABLE;
		transport_end_batch(transport);
	}
	return KVY_MISS_TIMEOUT;
}

bool channel_again(struct link *link, enum flow flow, const struct link_timeout *timeout,
                   kvy_status *status)
{
	if (flow == FLOW_DONE)
		*status = KVY_OK;
	else if (flow == FLOW_BROKEN)
		*status = KVY_MISS_UNAVAILABLE;
	else if (flow == FLOW_MORE)
		*status = timeout_check(timeout);
	else
		*status = await(&link->transport, flow, timeout);
	if (*status != KVY_OK)
		link_finish(link);
	return flow != FLOW_DONE && *status == KVY_OK;
}

bool channel_is_open(const struct link *link)
{
	return link->transport.fd >= 0;
}

bool channel_is_idle(const struct link *link)
{
	return !link_has_input(link) && transport_quiet(&link->transport);
}

kvy_status channel_break(struct link *link)
{
	link_finish(link);
	return KVY_MISS_UNAVAILABLE;
}

kvy_status channel_send(struct link *link, const void *data, size_t size,
                        const struct link_timeout *timeout)
{
	const struct iovec run = {(void *)data, size};
	struct payload payload = {.runs = &run, .left = size};
	kvy_status status;

	while (channel_again(link, link_send(link, &payload), timeout, &status))
		continue;
	return status;
}

static enum flow send_file(struct link *link, int file, off_t *offset, off_t end)
{
	enum flow flow =
		socket_send_file(link->transport.fd, file, offset, (size_t)(end - *offset));

	return flow == FLOW_DONE && *offset < end ? FLOW_MORE : flow;
}

/* The kernel cannot encrypt it, so it passes through this process. */
static kvy_status copy_file(struct link *link, int file, off_t offset, off_t end,
                            const struct link_timeout *timeout)
{
	uint8_t *piece = malloc(LINK_PIECE);
	kvy_status status = piece ? KVY_OK : channel_break(link);

	for (ssize_t size = 0; status == KVY_OK && offset < end; offset += size) {
		size = pread(file, piece, MIN(LINK_PIECE, (size_t)(end - offset)), offset);
		status = size > 0 ? channel_send(link, piece, (size_t)size, timeout)
		                  : channel_break(link);
	}
	free(piece);
	return status;
}

kvy_status channel_send_file(struct link *link, int file, off_t offset, size_t size,
                             const struct link_timeout *timeout)
{
	kvy_status status = channel_send(link, NULL, 0, timeout);
	off_t end = offset + (off_t)size;

	if (status == KVY_OK && link->transport.cipher)
		return copy_file(link, file, offset, end, timeout);
	while (status == KVY_OK &&
	       channel_again(link, send_file(link, file, &offset, end), timeout, &status))
		continue;
	return status;
}

kvy_status channel_receive(struct link *link, struct frame *frame,
                           const struct link_timeout *timeout)
{
	kvy_status status = channel_send(link, NULL, 0, timeout);

	while (status == KVY_OK && channel_again(link, link_receive(link, frame), timeout, &status))
		continue;
	return status;
}

kvy_status channel_receive_head(struct link *link, size_t capacity, struct block_head *head,
                                const struct link_timeout *timeout)
{
	struct frame frame;
	kvy_status status = channel_receive(link, &frame, timeout);

	if (status != KVY_OK)
		return status;
	if (frame.type == FRAME_RESULT && frame.status != KVY_OK)
		return frame.status;
	if (frame.type != FRAME_BLOCK)
		return channel_break(link);
	*head = *(const struct block_head *)frame.body;
	return head->hit.size <= capacity ? KVY_OK : channel_break(link);
}

kvy_status channel_receive_payload(struct link *link, struct payload *payload,
                                   const struct link_timeout *timeout)
{
	kvy_status status;

	while (channel_again(link, link_receive_payload(link, payload), timeout, &status))
		continue;
	return status;
}

kvy_status channel_receive_block(struct link *link, const struct block_name *name,
                                 const struct block_head *head, const struct iovec *runs,
                                 const struct link_timeout *timeout, size_t *received)
{
	struct payload payload = {runs, 0, head->hit.size, checksum_begin(name)};
	kvy_status status = channel_receive_payload(link, &payload, timeout);

	if (received)
		*received = head->hit.size - payload.left;
	if (status == KVY_OK && payload.checksum != head->checksum)
		return KVY_CHECKSUM_MISMATCH;
	return status;
}

void channel_report_mismatch(struct link *link, size_t unread, const struct wanted *block,
                             const struct link_timeout *timeout)
{
	struct block_head head;
	struct frame frame;

	while (unread-- &&
	       channel_receive_head(link, KVY_MAX_BLOCK_BYTES, &head, timeout) == KVY_OK)
		channel_receive_payload(link, &(struct payload){.left = head.hit.size}, timeout);
	struct link_request *request =
		link_compose(link, FRAME_SUSPECT, KVY_OK, sizeof(*request) + sizeof(*block));
	if (request) {
		*request = (struct link_request){.timeout_ms = timeout_left_ms(timeout)};
		request->blocks[0] = *block;
		link_seal(link, request);
	}
	if (channel_receive(link, &frame, timeout) == KVY_OK && frame.type != FRAME_RESULT)
		channel_break(link);
}
