#include "base/message.h"
#include "base/memory.h"

#include <string.h>

uint8_t *message_pack(const void *message, size_t *size)
{
	uint8_t *data = xmalloc(protobuf_c_message_get_packed_size(message));

	*size = protobuf_c_message_pack(message, data);
	return data;
}

static void *allocate_within(void *allowance, size_t size)
{
	size_t *left = allowance;

	if (size > *left)
		return NULL;
	*left -= size;
	return malloc(size);
}

static void release(UNUSED void *allowance, void *memory)
{
	free(memory);
}

void *message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size)
{
	/* Left alone, protobuf-c turns 1 MiB of empty submessages into 79 MiB. */
	size_t allowance = 256 * KIB + 16 * size;
	ProtobufCAllocator allocator = {allocate_within, release, &allowance};

	return protobuf_c_message_unpack(type, &allocator, size, data);
}

void *message_clone(const void *message)
{
	const ProtobufCMessage *base = message;
	size_t size;
	uint8_t *data = message_pack(message, &size);
	void *clone = protobuf_c_message_unpack(base->descriptor, NULL, size, data);

	if (!clone)
		abort();
	free(data);
	return clone;
}

void message_free(void *message)
{
	if (message)
		protobuf_c_message_free_unpacked(message, NULL);
}

bool messages_equal(const void *a, const void *b)
{
	ProtobufCBinaryData left, right;

	left.data = message_pack(a, &left.len);
	right.data = message_pack(b, &right.len);
	bool equal = bytes_equal(left, right);
	free(left.data);
	free(right.data);
	return equal;
}

bool bytes_equal(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
	return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}
