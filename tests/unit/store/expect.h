#pragma once

#include "rig.h"

#include <criterion/criterion.h>

#define expect(...) expect_status(#__VA_ARGS__, __LINE__, __VA_ARGS__)

static inline void expect_status(const char *text, int line, kvy_status got, kvy_status wanted)
{
	if (got != wanted)
		cr_assert_fail("line %d: got %s, not %s: %s", line, kvy_status_name(got),
		               kvy_status_name(wanted), text);
}

/* Each test has a process, and so a rig, of its own. */
static struct store_rig rig;

static inline void start(uint64_t ram_budget, uint64_t disk_budget)
{
	rig.config.ram_budget = ram_budget;
	rig.config.disk_budget = disk_budget;
	rig_start(&rig);
}

static inline void finish(void)
{
	rig_finish(&rig);
}
