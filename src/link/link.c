#include "link/link.h"
#include "block/checksum.h"
#include "link/ring.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#define SMALL_BUFFER ((size_t)4 << 10)
#define KEPT_BUFFER ((size_t)64 << 10)
#define MAX_RUNS 64

static size_t held(const struct link_buffer *buffer)
{
	return buffer->end - buffer->start;
}

/* Starts an empty buffer over, and lets go of it if it is large. */
static void tidy(struct link_buffer *buffer)
{
	if (held(buffer))
		return;
	buffer->start = buffer->end = 0;
	if (buffer->capacity > KEPT_BUFFER) {
		free(buffer->bytes);
		*buffer = (struct link_buffer){0};
	}
}

/* Makes the buffer able to hold size bytes from its start. */
static bool make_room(struct link_buffer *buffer, size_t size)
{
	tidy(buffer);
	if (buffer->bytes && buffer->start + size <= buffer->capacity)
		return true;
	if (buffer->bytes)
		memmove(buffer->bytes, buffer->bytes + buffer->start, held(buffer));
	buffer->end = held(buffer);
	buffer->start = 0;
	if (buffer->bytes && size <= buffer->capacity)
		return true;
	size_t capacity = size + SMALL_BUFFER;
	uint8_t *bytes = realloc(buffer->bytes, capacity);
	if (!bytes)
		return false;
	buffer->bytes = bytes;
	buffer->capacity = capacity;
	return true;
}

void link_init(struct link *link, int fd)
{
	*link = (struct link){.transport.fd = fd};
}

void link_finish(struct link *link)
{
	transport_close(&link->transport);
	free(link->in.bytes);
	free(link->out.bytes);
	link_init(link, -1);
}

static void *append(struct link *link, size_t size)
{
	if (!make_room(&link->out, held(&link->out) + size)) {
		link->broken = true;
		return NULL;
	}
	link->out.end += size;
	return link->out.bytes + link->out.end - size;
}

static struct hello hello_with(uint32_t features)
{
	struct hello hello = OUR_HELLO;

	hello.features = features;
	return hello;
}

void link_queue_hello(struct link *link, uint32_t features)
{
	struct hello *hello = append(link, sizeof(*hello));

	if (hello)
		*hello = hello_with(features);
}

bool link_offer_ring(struct link *link, const struct hello *hello)
{
	struct transport *transport = &link->transport;
	const struct hello answer = hello_with(FEATURE_RING);
	int memory;

	if (!hello_valid(hello) || !(hello->features & FEATURE_RING) || held(&link->in) ||
	    !transport_is_local(transport))
		return false;
	struct ring *ring = ring_create(transport->fd, &memory);
	if (!ring)
		return false;
	if (socket_send_descriptor(transport->fd, &answer, sizeof(answer), memory) == FLOW_DONE)
		transport->ring = ring;
	else
		ring_destroy(ring);
	close(memory);
	return transport->ring != NULL;
}

enum flow link_accept_ring(struct link *link, struct hello *hello)
{
	struct transport *transport = &link->transport;
	int memory;
	enum flow flow = socket_receive_descriptor(transport->fd, hello, sizeof(*hello), &memory);

	if (flow == FLOW_DONE && hello_valid(hello) && (hello->features & FEATURE_RING)) {
		transport->ring = ring_attach(transport->fd, memory);
		link->broken = !transport->ring;
	}
	if (memory >= 0)
		close(memory);
	return link->broken ? FLOW_BROKEN : flow;
}

void *link_compose(struct link *link, enum frame_type type, kvy_status status, size_t size)
{
	struct frame_header *header = append(link, sizeof(*header) + size);

	if (!header)
		return NULL;
	*header = (struct frame_header){0, link->frames_out, (uint32_t)size, type, status};
	return header + 1;
}

void link_seal(struct link *link, void *body)
{
	frame_seal((struct frame_header *)body - 1);
	link->frames_out++;
}

void link_queue(struct link *link, enum frame_type type, kvy_status status, const void *body,
                size_t size)
{
	void *copy = link_compose(link, type, status, size);

	if (!copy)
		return;
	if (size)
		memcpy(copy, body, size);
	link_seal(link, copy);
}

void link_queue_bytes(struct link *link, const void *bytes, size_t size)
{
	void *copy = append(link, size);

	if (copy)
		memcpy(copy, bytes, size);
}

/* Describes up to *size bytes of the payload in at most MAX_RUNS runs, and lowers *size to fit. */
static size_t describe(const struct payload *payload, size_t *size, struct iovec *runs)
{
	size_t offset = payload->offset;
	size_t wanted = MIN(*size, payload->left);
	size_t count = 0;

	for (*size = 0; *size < wanted && count < MAX_RUNS; count++, offset = 0) {
		const struct iovec *run = &payload->runs[count];

		runs[count].iov_base = (uint8_t *)run->iov_base + offset;
		runs[count].iov_len = MIN(run->iov_len - offset, wanted - *size);
		*size += runs[count].iov_len;
	}
	return count;
}

void payload_advance(struct payload *payload, size_t size, bool checksummed)
{
	payload->left -= size;
	while (size && payload->runs) {
		const uint8_t *at = (uint8_t *)payload->runs->iov_base + payload->offset;
		size_t step = MIN(size, payload->runs->iov_len - payload->offset);

		if (checksummed)
			payload->checksum = checksum_extend(payload->checksum, at, step);
		size -= step;
		payload->offset += step;
		if (payload->offset == payload->runs->iov_len) {
			payload->runs++;
			payload->offset = 0;
		}
	}
}

enum flow link_send(struct link *link, struct payload *payload)
{
	struct iovec runs[1 + MAX_RUNS];
	size_t queued = held(&link->out);
	size_t size = 4 * LINK_PIECE;
	size_t count = 0;
	size_t moved;

	if (link->broken)
		return FLOW_BROKEN;
	if (!queued && !payload->left)
		return FLOW_DONE;
	if (queued)
		runs[count++] = (struct iovec){link->out.bytes + link->out.start, queued};
	count += describe(payload, &size, runs + count);
	enum flow flow = transport_send(&link->transport, runs, count, &moved);
	if (flow != FLOW_DONE)
		return flow;
	link->out.start += MIN(moved, queued);
	payload_advance(payload, moved - MIN(moved, queued), false);
	tidy(&link->out);
	return held(&link->out) || payload->left ? FLOW_MORE : FLOW_DONE;
}

/* Reads until size bytes are buffered, and at most a little past them, as payload may follow. */
static enum flow fill(struct link *link, size_t size)
{
	struct link_buffer *in = &link->in;

	while (held(in) < size) {
		size_t moved;

		if (!make_room(in, size))
			return FLOW_BROKEN;
		struct iovec room = {in->bytes + in->end,
		                     MIN(in->capacity - in->end, size - held(in) + SMALL_BUFFER)};
		enum flow flow = transport_receive(&link->transport, &room, 1, &moved);
		if (flow != FLOW_DONE)
			return flow;
		in->end += moved;
	}
	return FLOW_DONE;
}

enum flow link_receive_hello(struct link *link, struct hello *hello)
{
	enum flow flow = fill(link, sizeof(*hello));

	if (flow != FLOW_DONE)
		return flow;
	memcpy(hello, link->in.bytes + link->in.start, sizeof(*hello));
	link->in.start += sizeof(*hello);
	return FLOW_DONE;
}

static const struct frame_header *next_header(const struct link *link)
{
	return (const struct frame_header *)(link->in.bytes + link->in.start);
}

enum flow link_receive(struct link *link, struct frame *frame)
{
	enum flow flow = fill(link, sizeof(struct frame_header));

	if (flow != FLOW_DONE)
		return flow;
	if (!frame_header_valid(next_header(link), link->frames_in) ||
	    (link->frame_limit && next_header(link)->size > link->frame_limit))
		return FLOW_BROKEN;
	size_t size = sizeof(struct frame_header) + next_header(link)->size;
	flow = fill(link, size);
	if (flow != FLOW_DONE)
		return flow;
	if (!frame_decode(next_header(link), frame))
		return FLOW_BROKEN;
	link->in.start += size;
	link->frames_in++;
	return FLOW_DONE;
}

static void take_buffered(struct link_buffer *in, struct payload *payload)
{
	struct iovec runs[MAX_RUNS];
	size_t size = MIN(held(in), payload->left);
	size_t count = payload->runs ? describe(payload, &size, runs) : 0;

	for (size_t i = 0, at = in->start; i < count; at += runs[i++].iov_len)
		memcpy(runs[i].iov_base, in->bytes + at, runs[i].iov_len);
	in->start += size;
	payload_advance(payload, size, true);
}

static enum flow receive_in_place(struct link *link, struct payload *payload)
{
	struct iovec runs[MAX_RUNS + 1];
	size_t size = LINK_PIECE;
	size_t count = describe(payload, &size, runs);
	size_t moved;

	if (!make_room(&link->in, SMALL_BUFFER))
		return FLOW_BROKEN;
	/* The last read brings the next frame with it. */
	if (size == payload->left)
		runs[count++] = (struct iovec){link->in.bytes, SMALL_BUFFER};
	enum flow flow =
		transport_receive_due(&link->transport, runs, count, payload->left, &moved);
	link->in.end = moved - MIN(moved, size);
	payload_advance(payload, MIN(moved, size), true);
	return flow;
}

static enum flow receive_shared(struct link *link, struct payload *payload)
{
	struct iovec runs[MAX_RUNS];
	size_t size = LINK_PIECE;
	size_t count = describe(payload, &size, runs);
	size_t moved;
	enum flow flow =
		ring_receive(link->transport.ring, runs, count, &moved, &payload->checksum);

	payload_advance(payload, moved, false);
	return flow;
}

enum flow link_receive_payload(struct link *link, struct payload *payload)
{
	enum flow flow = FLOW_DONE;

	if (!payload->left)
		return FLOW_DONE;
	if (held(&link->in))
		take_buffered(&link->in, payload);
	else if (payload->runs && link->transport.ring)
		flow = receive_shared(link, payload);
	else if (payload->runs)
		flow = receive_in_place(link, payload);
	else
		flow = fill(link, MIN(payload->left, KEPT_BUFFER - SMALL_BUFFER));
	return flow == FLOW_DONE && payload->left ? FLOW_MORE : flow;
}

bool link_has_input(const struct link *link)
{
	return held(&link->in) || transport_has_input(&link->transport);
}
