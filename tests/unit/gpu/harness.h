/* Cases that run both on the double and in kvyard-gpu-check, which cannot link Criterion. */
#pragma once

#include "gpu/runtime.h"
#include "gpu/stream.h"

#include <stdio.h>
#include <string.h>

/* The first failure ends the program. */
#define check(condition) ((condition) ? (void)0 : check_failed(__FILE__, __LINE__, #condition))
_Noreturn void check_failed(const char *file, int line, const char *what);

struct test_case {
	const char *name; /* NULL ends a table */
	void (*run)(void);
};

#define CASE(function)                                                                             \
	{                                                                                          \
#function, function                                                                \
	}

extern const struct test_case copy_cases[];

void run_cases(const char *title, const struct test_case *cases);

/* Seeded. */
uint64_t random_below(uint64_t bound);
uint8_t *random_bytes(size_t size);

/* These go through the runtime alone, and not through the code under test. */
uint8_t *device_new(size_t size);
void device_free(void *memory);
void device_copy(void *to, const void *from, size_t size);
bool device_equals(const void *memory, const void *expected, size_t size);
