#include "base/memory.h"

#include <kvyard/kvyard.h>

#define NAME(status) [KVY_##status] = #status

const char *kvy_status_name(kvy_status status)
{
	static const char *const names[] = {
		NAME(OK),
		NAME(MISS_ABSENT),
		NAME(MISS_INCOMPATIBLE),
		NAME(MISS_NOT_COMMITTED),
		NAME(MISS_EVICTING),
		NAME(MISS_QUARANTINED),
		NAME(MISS_UNAVAILABLE),
		NAME(MISS_TIMEOUT),
		NAME(CANCELLED),
		NAME(INCOMPATIBLE),
		NAME(UNAUTHORIZED),
		NAME(CHECKSUM_MISMATCH),
		NAME(QUOTA_EXCEEDED),
		NAME(NO_SPACE),
		NAME(IO_ERROR),
		NAME(TOO_LARGE),
		NAME(INVALID_ARGUMENT),
		NAME(STALE_HANDLE),
		NAME(UNKNOWN),
	};

	return (size_t)status < COUNT_OF(names) ? names[status] : names[KVY_UNKNOWN];
}
