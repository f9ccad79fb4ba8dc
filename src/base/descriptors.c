#include "base/descriptors.h"

#include <inttypes.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#define SPARED_DESCRIPTORS 32

uint64_t descriptor_limit(void)
{
	struct rlimit limit = {.rlim_cur = RLIM_INFINITY};

	getrlimit(RLIMIT_NOFILE, &limit);
	return limit.rlim_cur;
}

bool descriptors_available(size_t wanted, struct error *error)
{
	uint64_t limit = descriptor_limit();
	/* A new descriptor takes the lowest free number, so at least that many are open. */
	int lowest = eventfd(0, EFD_CLOEXEC);

	if (lowest >= 0)
		close(lowest);
	if (lowest >= 0 && (uint64_t)lowest + wanted + SPARED_DESCRIPTORS <= limit)
		return true;
	return fail(error, "it is at its limit of %" PRIu64 " open files; " DESCRIPTORS_REMEDY,
	            limit);
}
