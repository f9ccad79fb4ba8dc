#pragma once

#include <stdint.h>

typedef int64_t kvy_time;     /* nanoseconds on this host's monotonic clock */
typedef int64_t kvy_duration; /* nanoseconds */

#define MILLISECOND ((kvy_duration)1000000)
#define SECOND (1000 * MILLISECOND)
#define MINUTE (60 * SECOND)
#define HOUR (60 * MINUTE)

kvy_time clock_now(void);
/* The wall clock, in milliseconds of Unix time. It may jump. */
int64_t clock_unix_ms(void);

/* start + duration, or the end of time where that would overflow. duration is not negative. */
static inline kvy_time clock_after(kvy_time start, kvy_duration duration)
{
	return start > INT64_MAX - duration ? INT64_MAX : start + duration;
}

static inline kvy_duration duration_of_ms(uint64_t ms)
{
	return ms > INT64_MAX / MILLISECOND ? INT64_MAX : (kvy_duration)ms * MILLISECOND;
}
