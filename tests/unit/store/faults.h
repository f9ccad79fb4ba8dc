/* The store's system calls pass through here, by the linker's --wrap, and fail on request. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

enum system_call {
	CALL_WRITEV,
	CALL_READV,
	CALL_FSYNC,
	CALL_RENAMEAT,
	CALL_UNLINKAT,
	CALL_COUNT
};

/*
 * After `skip` more calls, the next `count` fail with code. A write first stores part of its bytes.
 */
void fault_arm(enum system_call call, int skip, int count, int code);
void faults_clear(void);

/* While set, every read and write moves at most a page. */
extern atomic_bool faults_dribble;
/* While set, fsync blocks. */
extern atomic_bool faults_stall;
/* While set, readv blocks. */
extern atomic_bool faults_stall_reads;
extern atomic_int faults_stalled;
