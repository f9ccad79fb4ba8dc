/* In place of src/base/clock.c and of OpenSSL's random numbers. */
#include "base/clock.h"
#include "chance.h"
#include "scheduler.h"

#include <string.h>
#include <sys/param.h>

#define EPOCH_MS 1800000000000
#define MAX_SKEW_MS 500

int __wrap_RAND_bytes(unsigned char *bytes, int size); // NOLINT: the linker's name

/* No two hosts agree on it. */
kvy_time clock_now(void)
{
	return sim_now() + sim_blocked() + sim_current()->clock_offset;
}

int64_t clock_unix_ms(void)
{
	return EPOCH_MS + sim_now() / MILLISECOND + sim_current()->clock_offset % MAX_SKEW_MS;
}

int __wrap_RAND_bytes(unsigned char *bytes, int size) // NOLINT
{
	for (size_t at = 0; at < (size_t)size; at += sizeof(uint64_t)) {
		uint64_t bits = chance_bits();

		memcpy(bytes + at, &bits, MIN(sizeof(bits), (size_t)size - at));
	}
	return 1;
}
