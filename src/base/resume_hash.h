/* What frontends and workers agree on about the prefix hashes of a prompt's text. */
#pragma once

#include <stdint.h>

/* A worker announces this beside a prefix hash while it holds a snapshot just past that prefix. */
static inline uint64_t resume_hash(uint64_t prefix_hash)
{
	return prefix_hash ^ 0x736e617073686f74U;
}
