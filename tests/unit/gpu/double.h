/*
 * A stand-in for the CUDA runtime. Its device pointers fault when the host touches them, its
 * streams do nothing until they are waited for, and its kernel is the real one's arithmetic.
 */
#pragma once

#include "harness.h"

#include <stdatomic.h>
#include <stdint.h>

enum profile {
	PROFILE_DISCRETE,
	PROFILE_ORIN,
	PROFILE_THOR,
	PROFILE_NO_DRIVER,
};

struct gpu_double {
	_Atomic enum profile profile;
	_Atomic uint64_t foreign_bytes; /* device memory that other programs hold */
	/* After `successes` more calls, `failures` calls fail. Releases are never among them. */
	atomic_int successes, failures;
	atomic_int flips;        /* writes to device memory that will have a wrong bit */
	atomic_int kernel_flips; /* pieces whose source will, before the kernel reads it */

	_Atomic uint64_t device_bytes;   /* allocated here */
	_Atomic uint64_t uploaded_bytes; /* by the copy engines, from the host */
	atomic_int launches, waits;
	atomic_int resources; /* memory, imports, streams and events */
};

#define DOUBLE_MEMORY ((uint64_t)4 << 30)
#define DOUBLE_DEVICES 2 /* of the discrete profile */

/* Of this process. */
extern struct gpu_double *gpu_double;
/* Of the worker's, in memory that the two share. */
extern struct gpu_double *worker_double;

/* Flips a bit near the start of each allocation of 1 MiB, which only a pool has. */
void double_damage_pools(void);

extern const struct test_case fault_cases[], resource_cases[];
