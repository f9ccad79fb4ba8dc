/* Which workers hold which blocks. It is a hint: a stale entry costs one miss. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DIRECTORY_MAX_ENTRIES ((size_t)1 << 26) /* later blocks are not listed */
#define DIRECTORY_MAX_HOLDERS 3

struct directory_entry {
	uint64_t hint;
	uint32_t layout;
	uint16_t node;
	uint8_t tier; /* 0 for none */
};

struct directory_holder {
	uint16_t node;
	size_t count; /* leading blocks of the chain; 0 when it holds only another layout */
};

struct directory *directory_new(void);
void directory_free(struct directory *directory);
size_t directory_size(const struct directory *directory);

/* Adds or updates the entry, or removes it when its tier is 0. */
void directory_note(struct directory *directory, const struct directory_entry *entry);
void directory_forget_node(struct directory *directory, uint16_t node);

/* The nodes other than the asker that hold the longest prefixes of a chain, best first. */
size_t directory_locate(const struct directory *directory, const uint64_t *chain, size_t length,
                        uint32_t layout, uint16_t asker,
                        struct directory_holder holders[DIRECTORY_MAX_HOLDERS]);
