#include "link/frame.h"
#include "block/checksum.h"

#include <string.h>

bool hello_valid(const struct hello *hello)
{
	return memcmp(hello, &OUR_HELLO, offsetof(struct hello, features)) == 0;
}

size_t texts_size(const char *const *texts, size_t count)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++) {
		size_t length = strnlen(texts[i], KVY_MAX_FIELD_BYTES + 1);

		if (length > KVY_MAX_FIELD_BYTES)
			return 0;
		size += length + 1;
	}
	return size;
}

void texts_encode(const char *const *texts, size_t count, char *body)
{
	for (size_t i = 0; i < count; i++)
		body = stpcpy(body, texts[i]) + 1;
}

bool texts_decode(const char *body, size_t size, const char **texts, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		size_t length = strnlen(body, size);

		if (length == size || length > KVY_MAX_FIELD_BYTES)
			return false;
		texts[i] = body;
		body += length + 1;
		size -= length + 1;
	}
	return size == 0;
}

static bool is_request(unsigned type)
{
	return type >= FRAME_LOOKUP && type <= FRAME_RESERVE;
}

static bool is_list(size_t size, size_t item, size_t most)
{
	return size % item == 0 && size / item <= most;
}

static bool size_valid(unsigned type, size_t size)
{
	if (is_request(type))
		return size > sizeof(struct link_request) &&
		       is_list(size - sizeof(struct link_request), sizeof(struct wanted),
		               type == FRAME_RESERVE || type == FRAME_SUSPECT ? 1 : KVY_MAX_CHAIN);
	switch (type) {
	case FRAME_SCOPE:
		return size <= MAX_SCOPE_SIZE;
	case FRAME_OWNER:
		return size <= OWNER_TEXTS * (KVY_MAX_FIELD_BYTES + 1);
	case FRAME_PEER:
		return size == sizeof(struct peer_proof);
	case FRAME_FETCH:
		return size == sizeof(struct chunk_ticket);
	case FRAME_DATA:
	case FRAME_CHUNK:
		return size == sizeof(struct data_head);
	case FRAME_ATTACH:
		return size == sizeof(struct attachment);
	case FRAME_COMMIT:
		return size == sizeof(struct commit);
	case FRAME_RELEASE:
	case FRAME_STAGING:
		return size == 0;
	case FRAME_RESULT:
		return is_list(size, sizeof(struct hit), KVY_MAX_CHAIN);
	case FRAME_BLOCK:
		return size == sizeof(struct block_head);
	default:
		return false;
	}
}

bool frame_header_valid(const struct frame_header *header, uint32_t sequence)
{
	bool has_status = header->type == FRAME_OWNER || header->type == FRAME_RESULT;

	return header->sequence == sequence && size_valid(header->type, header->size) &&
	       (has_status || header->status == 0);
}

static uint32_t checksum_of(const struct frame_header *header)
{
	const size_t skipped = sizeof(header->checksum);

	return checksum_extend(0, (const uint8_t *)header + skipped,
	                       sizeof(*header) - skipped + header->size);
}

void frame_seal(struct frame_header *header)
{
	header->checksum = checksum_of(header);
}

static bool payload_size_valid(size_t size)
{
	return size > 0 && size <= KVY_MAX_BLOCK_BYTES;
}

static bool request_valid(const struct frame *frame)
{
	const struct link_request *request = frame->body;

	if (frame->type == FRAME_PUT || frame->type == FRAME_RESERVE)
		for (size_t i = 0; i < frame->count; i++)
			if (!payload_size_valid(request->blocks[i].size))
				return false;
	return request->timeout_ms <= KVY_MAX_WAIT_MS && request->lease_ms <= KVY_MAX_WAIT_MS &&
	       !(request->flags & ~(REQUEST_DURABLE | REQUEST_HAS_PARENT | REQUEST_IN_WINDOW));
}

bool frame_decode(const struct frame_header *header, struct frame *frame)
{
	const char *texts[SCOPE_TEXTS];

	if (header->checksum != checksum_of(header))
		return false;
	/* A status from a later release is still a failure. */
	*frame = (struct frame){header->type,
	                        header->status < KVY_UNKNOWN ? header->status : KVY_UNKNOWN,
	                        header + 1, header->size, 0};
	if (is_request(frame->type)) {
		frame->count = (frame->size - sizeof(struct link_request)) / sizeof(struct wanted);
		return request_valid(frame);
	}
	switch (frame->type) {
	case FRAME_SCOPE:
		return texts_decode(frame->body, frame->size, texts, SCOPE_TEXTS);
	case FRAME_OWNER:
		return texts_decode(frame->body, frame->size, texts, OWNER_TEXTS);
	case FRAME_DATA:
		return payload_size_valid(((const struct data_head *)frame->body)->size);
	case FRAME_BLOCK:
		return payload_size_valid(((const struct block_head *)frame->body)->hit.size);
	case FRAME_RESULT:
		frame->count = frame->size / sizeof(struct hit);
		return true;
	default:
		return true;
	}
}
