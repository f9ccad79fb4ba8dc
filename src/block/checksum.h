/* A block's checksum: CRC32C of its key, its layout and then its payload. */
#pragma once

#include "block/identity.h"

/* The checksum of an empty payload under this name. */
uint32_t checksum_begin(const struct block_name *name);
/* The CRC32C of what crc covers, followed by data. 0 is the CRC32C of nothing. */
uint32_t checksum_extend(uint32_t crc, const void *data, size_t size);
