/* Frames as a link receives them. What it accepts must encode to the same bytes again. */
#include "link/link.h"
#include "base/memory.h"
#include "fuzz.h"

#include <string.h>

/* No mutation would find a checksum or a sequence number, so most inputs are given theirs. */
static void reseal(uint8_t *bytes, size_t size)
{
	for (uint32_t sequence = 0; size >= sizeof(struct frame_header); sequence++) {
		struct frame_header *header = (struct frame_header *)bytes;
		size_t length = sizeof(*header) + header->size;

		if (length > size)
			return;
		header->sequence = sequence;
		frame_seal(header);
		bytes += length;
		size -= length;
	}
}

static void encode_again(struct link *link, const struct frame *frame)
{
	const struct frame_header *header = (const struct frame_header *)frame->body - 1;
	size_t count = frame->type == FRAME_SCOPE ? SCOPE_TEXTS : OWNER_TEXTS;
	const char *texts[SCOPE_TEXTS];

	assert(frame->status <= KVY_UNKNOWN && (frame->status == KVY_OK) == !header->status);
	assert(frame->count <= KVY_MAX_CHAIN);
	if (frame->type != FRAME_SCOPE && frame->type != FRAME_OWNER) {
		link_queue(link, frame->type, header->status, frame->body, frame->size);
		return;
	}
	bool decoded = texts_decode(frame->body, frame->size, texts, count);
	assert(decoded);
	char *body = link_compose(link, frame->type, header->status, texts_size(texts, count));
	texts_encode(texts, count, body);
	link_seal(link, body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct link receiver, sender;
	struct frame frame;

	if (!size)
		return 0;
	uint8_t *bytes = memcpy(xmalloc(size), data, size);
	if (data[0] != 0xff)
		reseal(bytes, size);
	link_init(&sender, -1);
	link_init(&receiver, -1);
	receiver.in = (struct link_buffer){memcpy(xmalloc(size), bytes, size), 0, size, size};
	while (link_receive(&receiver, &frame) == FLOW_DONE)
		encode_again(&sender, &frame);
	assert(sender.out.end <= size);
	assert(!sender.out.end || memcmp(sender.out.bytes, bytes, sender.out.end) == 0);
	link_finish(&sender);
	link_finish(&receiver);
	free(bytes);
	return 0;
}
