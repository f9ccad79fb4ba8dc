/* How much of the host this process can count on. root is "" outside tests. */
#pragma once

#include <stdint.h>

struct ram {
	uint64_t total;     /* installed, or the limit of its control group */
	uint64_t available; /* of that, now; the page cache counts as available */
};

/* Reads /proc and /sys under root. */
struct ram ram_measure(const char *root);
/* The kernel's name for the first CPU, or on ARM its part number. It may be empty. To be freed. */
char *cpu_name_read(const char *root);
/* Physical cores in the affinity mask, within the CPU quota of its control group; at least 1. */
unsigned cores_measure(const char *root);
