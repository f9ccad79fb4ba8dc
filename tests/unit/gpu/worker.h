/* A real block service in a process of its own, as CUDA IPC needs. */
#pragma once

#include "base/clock.h"
#include "harness.h"
#include "store/store.h"

#include <unistd.h>

#define ALICE_KEY "alice's key"
#define BOB_KEY "bob's key"

#define eventually(condition)                                                                      \
	for (kvy_time end_ = clock_now() + MINUTE; !(condition); usleep(2000))                     \
	check(clock_now() < end_)

struct budgets {
	uint64_t ram, disk;
	const char *vram; /* a literal, which has the same address in both processes */
};

extern const kvy_identity test_id;
extern const kvy_call patient;
/* Of the running worker, on its local link. */
extern kvy_client *alice;

/* Before this process touches CUDA, which does not survive a fork. */
void worker_fork(void);
void worker_join(void);
/* Runs task in the worker's process. */
void worker_run(void (*task)(void));

void worker_start(struct budgets budgets);
/* Keeps its disk. */
void worker_restart(void);
void worker_stop(void);

const char *worker_local_url(void);
const char *worker_data_url(void);
struct store_usage worker_usage(void);
void worker_purge(void);
/* Both wait until the driver has the memory. */
void worker_claim_gpus(uint64_t devices, uint64_t bytes);
void worker_release_vram(bool lent);
void worker_set_quota(uint64_t max_bytes);
/* Flips a bit of one of Alice's blocks. */
void worker_damage_ram(const kvy_prefix *prefix);
/* Flips a bit of every file that is at least this large. */
void worker_damage_files(size_t size);
