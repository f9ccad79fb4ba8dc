/* The speeds that this worker's engines have measured, kept after they stop. Free of I/O. */
#pragma once

#include "control.pb-c.h"

#define MAX_SPEEDS 32

/* Empty when zeroed. */
struct speeds {
	Kvy__Speed items[MAX_SPEEDS]; /* the latest to be noted comes last */
	Kvy__Speed *list[MAX_SPEEDS];
	size_t count;
};

/* Notes the speeds of the heartbeat's replicas, and lists all that are known in it. */
void speeds_report(struct speeds *speeds, Kvy__Heartbeat *heartbeat);
