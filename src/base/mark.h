/* What frontends and workers agree on about the marks in a prompt's text. */
#pragma once

#include <stdint.h>

/* A worker announces this beside a mark while it holds a snapshot just past that mark. */
static inline uint64_t resume_mark(uint64_t mark)
{
	return mark ^ 0x736e617073686f74U;
}
