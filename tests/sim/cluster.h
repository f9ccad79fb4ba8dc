/* The processes on the hosts: real frontends and workers, which start again when they end. */
#pragma once

#include "catalogue.h"

#define LOAD_WAIT (10 * SECOND)
#define DRAIN_TIMEOUT (20 * SECOND)

static inline struct sim_host *duplicate_host(void)
{
	return &hosts[NODES];
}

/* Starts the frontends. Each worker starts once its node has a join file. */
void cluster_start(void);
void cluster_stop(void);
/* Its worker takes the file at its next start. */
void cluster_give_join(size_t node, const char *user, const char *key);
/* Runs a second worker on the node's join file, once. */
void cluster_duplicate(size_t node);

/* As SIGKILL and SIGTERM. Both do nothing where nothing runs. */
void cluster_crash(struct sim_host *host, kvy_duration downtime);
void cluster_terminate(struct sim_host *host, kvy_duration downtime);
/* Cuts every downtime short. */
void cluster_hurry(void);

bool cluster_is_running(const struct sim_host *host);
/* It has been signalled, or has given up. */
bool cluster_is_ending(const struct sim_host *host);
/* When a process last started, began to end, or ended; now while one is ending. */
kvy_time cluster_last_change(void);
size_t cluster_node_of(const struct sim_host *host);
/* Whether the node's usual worker runs, with the join file that its record is for. */
bool cluster_has_member(size_t node);
/* It has a valid join file, but no worker serves with that. */
bool cluster_awaits_worker(size_t node);
const struct frontend *cluster_frontend(const struct sim_host *host);
