/* protobuf-c messages of any type. */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

/* The encoding, for the caller to free. */
uint8_t *message_pack(const void *message, size_t *size);
/* NULL when the bytes are malformed, or would take far more memory than their size. */
void *message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size);
void *message_clone(const void *message);
/* For the results of unpack and clone. Safe on NULL. */
void message_free(void *message);

/* Of two of one type. */
bool messages_equal(const void *a, const void *b);
bool bytes_equal(ProtobufCBinaryData a, ProtobufCBinaryData b);
