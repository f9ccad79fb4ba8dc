/* The story of a schedule, one line an event on stdout. */
#pragma once

#include "base/memory.h"
#include "scheduler.h"

enum trace_level {
	TRACE_OFF,
	TRACE_STORY, /* faults, commands, records, orders, engines and the log */
	TRACE_WIRE,  /* also every message */
};

extern enum trace_level trace_level;

/* host is NULL for the world. */
void trace_line(const struct sim_host *host, const char *format, ...) PRINTF(2, 3);

/* Its arguments are evaluated only while tracing, so they must draw no random number. */
#define trace(...) (trace_level ? trace_line(__VA_ARGS__) : (void)0)
