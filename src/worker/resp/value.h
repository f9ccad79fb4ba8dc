/* A Redis value as a block of the store: its name, its format and its checksum. */
#pragma once

#include "link/link.h"
#include "store/store.h"

#include <stdatomic.h>

/*
 * The format's name and version come before the value, in this many bytes. The size matters: AMD's
 * Zen copies at half speed to a place that is 0 to 31 bytes further into its page than the source.
 * In a socket's buffer, a GET's value comes after 8 to 12 bytes, and a SET's after 28 or more.
 */
#define PREFACE_SIZE 16
#define VALUE_OVERHEAD (PREFACE_SIZE + sizeof(struct value_trailer))

/* Follows the value's bytes, little-endian. */
struct __attribute__((packed)) value_trailer {
	char ending[2];  /* CRLF, so that a reply is one run of bytes */
	uint64_t stamp;  /* when it was set, in nanoseconds since 1970 */
	uint64_t expiry; /* the same, or 0 for never */
};

/* A pinned value, which several readers may share. */
struct resp_value {
	atomic_uint references;
	struct store *store;
	struct store_pin *pin;
};

/* A pass over a value, a piece at a time. */
struct value_check {
	struct payload rest;
	struct value_trailer trailer; /* in the host's order, once it is INTACT */
};

enum check_result {
	UNFINISHED,
	INTACT,
	DAMAGED,
};

/* No identity has such a scope, so the direct link's clients cannot name these blocks. */
struct block_scope value_scope(const char *tenant, const char *domain);
struct block_name value_name(const struct block_scope *scope, const char *key, size_t size);

/* Takes over the pin, with one reference. */
struct resp_value *value_create(struct store *store, struct store_pin *pin);
struct resp_value *value_share(struct resp_value *value);
/* Safe on NULL. */
void value_release(struct resp_value *value);
/* The bytes of an intact value, and CRLF. */
struct payload value_reply(const struct resp_value *value);

void value_check_begin(struct value_check *check, const struct resp_value *value,
                       const struct block_name *name);
enum check_result value_check_step(struct value_check *check, const struct resp_value *value);

/* Where the value's bytes go, in a write of their size and VALUE_OVERHEAD. */
struct payload payload_begin(struct store_write *write, const struct block_name *name);
/* Each moves the payload on and extends its checksum. Without runs, they only count. */
void payload_write(struct payload *payload, const void *bytes, size_t size);
void payload_write_trailer(struct payload *payload, uint64_t stamp, uint64_t expiry);
/* Where the next bytes lie in one run, up to a LINK_PIECE. */
struct iovec payload_piece(const struct payload *payload);
