/* This process's limit on open files, and how near it is. */
#pragma once

#include "base/error.h"

/* Below this, the limit is what bounds a worker's connections. */
#define ENOUGH_DESCRIPTORS 8192
#define DESCRIPTORS_REMEDY "raise the hard limit (ulimit -Hn, LimitNOFILE=)"

uint64_t descriptor_limit(void);
/*
 * Whether this many more can be opened, with some left for health checks, disks and NATS. It is an
 * estimate that costs three system calls. The error names the limit, and how to raise it.
 */
bool descriptors_available(size_t wanted, struct error *error);
