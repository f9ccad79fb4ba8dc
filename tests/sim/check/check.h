/*
 * What must hold. The checks judge by what a bystander sees: records, messages, engines and
 * replies. Only the directory's reads a frontend's own state.
 */
#pragma once

#include "clients.h"
#include "fake/bucket.h"
#include "fake/engine.h"

#include "control.pb-c.h"

/* After a fault, the time in which silences are noticed and streams time out. */
#define AFTERMATH (20 * SECOND)

/* Ends the schedule. `check` is one of the names in docs/simulation.md. */
PRINTF(2, 3) _Noreturn void check_fail(const char *check, const char *format, ...);

/* At each such event (events.c). */
void check_record_written(const struct sim_host *writer, const struct stored_entry *entry);
/* Its sender knew the host as it was at `known`. */
void check_order_obeyed(const struct sim_host *host, const Kvy__Order *order, kvy_time known);
void check_engine_ready(const struct sim_engine *engine);
void check_request_begun(const struct sim_engine *engine, unsigned long id);
void check_process_ended(const struct sim_host *host, bool crashed);
void check_step(void); /* twice a second */

/* jobs.c */
void check_order_sent(const struct sim_host *host, size_t node, const Kvy__Order *order);
/* loads.c */
void check_engine_started(const struct sim_engine *engine);
void check_engine_stopped(const struct sim_engine *engine);
/* updates.c */
/* unreplaced has a bit for each model that the reply names as such. */
void check_node_drained(size_t node, kvy_time asked, unsigned unreplaced);

/* handovers.c */
/* The worker gets SIGTERM in a cluster that has settled. */
void check_calm_stop_begins(const struct sim_host *host);
void check_worker_leaves(const struct sim_host *host);

/* routing.c */
void check_copy_sent(const struct sim_host *host, size_t node, const Kvy__CopyOrder *order);
void check_request_sent(const struct sim_host *host, size_t node, const Kvy__InferRequest *request);
void check_tenants_sent(const struct sim_host *host, size_t node, const Kvy__TenantTable *table);
void check_request_refused(unsigned long id, size_t tenant, size_t model, kvy_time sent);
/* One that could have answered the tenant at any time since then; or NULL. */
const struct sim_engine *check_find_sound_engine(size_t tenant, size_t model, kvy_time since);

/* queues.c */
void check_request_made(struct sim_request *request);
void check_request_ended(struct sim_request *request);

/* usage.c */
/* One that was not answered may count, as far as it came. */
void check_request_billable(const struct sim_request *request, bool answered);
/* Once every frontend has ended. */
void check_usage(void);

/* Tenants' backlogs for the one model of a calm cluster. shares.c fills in the counts. */
struct contest {
	size_t replicas, slots;
	unsigned turns;
	struct contestant {
		unsigned weight;
		bool is_quiet, has_flex;
		unsigned turns, flex_turns;
		unsigned long tokens; /* computed */
	} tenants[TENANTS];
};

void check_contest_begins(struct contest *new_contest);
void check_contest_ends(void);

/* Why a state that must come has yet to. */
struct finding {
	const char *check;
	struct error error;
};

/* convergence.c */
/* It has its worker, and is not drained. */
bool node_is_open(size_t node);
/* Those that serve on open nodes. */
size_t count_replicas(size_t model);
bool check_has_every_node(struct finding *finding);
bool check_has_no_duplicate(struct finding *finding);
bool check_has_converged(struct finding *finding);
/* leftovers.c */
bool check_is_in_step(struct finding *finding);
bool check_is_empty(struct finding *finding);
