/* Which workers hold which blocks. It is a hint: a stale entry costs one miss. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DIRECTORY_MAX_ENTRIES ((size_t)1 << 26) /* later blocks are not listed */
#define DIRECTORY_MAX_HOLDERS 3

struct directory_entry {
	uint64_t hint; /* of a block; or a prefix hash, with layout 0 */
	uint32_t layout;
	uint16_t node;
	uint8_t tier; /* 0 for none */
};

struct directory_chain {
	const uint64_t *hints; /* parent first */
	size_t length;
	uint32_t layout;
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

/* Where the node holds that link of the chain; 0 when it does not. */
uint8_t directory_tier(const struct directory *directory, uint16_t node,
                       const struct directory_chain *chain, size_t index);
/* How many leading links of the chain the node holds. */
size_t directory_run(const struct directory *directory, uint16_t node,
                     const struct directory_chain *chain);
/* Those of the given nodes that hold the longest prefixes of a chain, best first. */
size_t directory_locate(const struct directory *directory, const struct directory_chain *chain,
                        const uint16_t *nodes, size_t count,
                        struct directory_holder holders[DIRECTORY_MAX_HOLDERS]);
