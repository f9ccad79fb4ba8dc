/* Version 1 of the disk format: how a block's file is named and laid out. Free of I/O. */
#pragma once

#include "store/store.h"

#define RECORD_ALIGNMENT ((size_t)4096)

/* All that is known of a block on disk. Its path says so, and its header repeats it. */
struct block_record {
	struct store_owner owner;
	struct block_name name;
	struct digest parent; /* zeros for none */
	uint64_t generation;
	uint32_t size;
	uint32_t checksum;
	bool durable;
};

struct record_path {
	char text[304];
};

/* A file is a header, the payload, and padding of zeros. */
struct record_shape {
	size_t header, padding;
	bool aligned; /* for direct I/O */
};

struct record_path record_folder(const struct store_owner *owner);
/* The folder, a slash and the file's name. */
struct record_path record_path(const struct block_record *record);
/* Each accepts only what the two above produce. The second leaves the owner as it is. */
bool record_parse_folder(const char *text, struct store_owner *owner);
bool record_parse_file(const char *text, struct block_record *record);

struct record_shape record_shape(size_t size);
/* What a block of this size counts against the disk budget. */
uint64_t record_footprint(size_t size);
/* Fills record_shape().header bytes. */
void record_write_header(const struct block_record *record, uint8_t *header);
