#include "block/checksum.h"

#include <isa-l/crc.h>

#define STEP ((size_t)1 << 30) /* ISA-L takes an int */

uint32_t checksum_begin(const struct block_name *name)
{
	return checksum_extend(0, name, sizeof(*name));
}

uint32_t checksum_extend(uint32_t crc, const void *data, size_t size)
{
	crc = ~crc;
	for (size_t at = 0; at < size; at += STEP)
		crc = crc32_iscsi((unsigned char *)data + at,
		                  (int)(size - at < STEP ? size - at : STEP), crc);
	return ~crc;
}
