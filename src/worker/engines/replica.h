/* One spec of one model on this worker: installed, staged, loaded, served and stopped. */
#pragma once

#include "worker/checkpoints/downloader.h"
#include "worker/engines/file_check.h"
#include "worker/engines/free_memory.h"
#include "worker/engines/orders.h"
#include "worker/engines/proxy.h"
#include "worker/engines/speeds.h"

#define PHASE(name) KVY__REPLICA__PHASE__##name

/* What the replicas of a worker share. */
struct replicas {
	struct replica_host host;
	struct resources resources;
	struct free_memory free_memory;
	struct speeds speeds;
	struct launcher launcher;
	struct http_client *http;
	struct replica *list;
	struct model_history *histories;
	size_t history_count;
	struct pool *file_checks;
	kvy_time builtin_check_due, descriptors_check_due, warning_due;
	uint64_t checkpoints[1024];
	size_t checkpoint_count;
	bool checkpoints_stale;
};

struct replica {
	struct replicas *replicas;
	Kvy__Order *order;   /* the latest that asked for it */
	Kvy__Replica status; /* its order, phase, health, memory and devices are always current */
	Kvy__Budget budget;  /* of the load that was last started */
	struct replica_room room;
	bool warned_no_reuse;
	struct log_buffer *logs;
	struct download_source source;
	struct staging *staging;
	bool staged;
	bool needs_file_check; /* before its engine starts again */
	struct file_check *file_check;
	kvy_time rate_since; /* when it had staged rate_bytes */
	uint64_t rate_bytes;
	struct supervisor *supervisor;
	struct proxies proxies;
	struct timer *timer;
	struct timer *load_timer; /* keeps its load fresh in the heartbeats while it has requests */
	bool reporting_load;
	struct error failure;
	unsigned restarts;
	kvy_time last_restart, idle_since, saturated_since, drain_end;
	kvy_time vram_due; /* how long its next start waits for the VRAM tier; 0 before it asks */
	struct replica *prev, *next;
};

/* Adds it to the list. Its first phase begins on the next turn of the loop. */
struct replica *replica_create(struct replicas *replicas, struct log_buffer *logs,
                               const struct replica_room *room);
/* Copies the order, which must be for its spec. A load that is running keeps its clock. */
void replica_take_order(struct replica *replica, const Kvy__Order *order);
/* Lets its requests finish for at most timeout; it then destroys itself. */
void replica_stop(struct replica *replica, kvy_duration timeout);
void replica_destroy(struct replica *replica);
/* Valid until the next turn of the loop. */
Kvy__Replica *replica_status(struct replica *replica);

/* Has the VRAM tier leave what the engines have claimed of the GPUs. True once it has. */
bool replicas_claim_vram(struct replicas *replicas);
