/*
 * The block service: a store behind the direct link, on data loops of its own. The functions here,
 * and the hooks, run on the control loop. It knows nothing of NATS.
 */
#pragma once

#include "base/settings.h"
#include "loop/loop.h"
#include "store/store.h"
#include "worker/blocks/bandwidth.h"
#include "worker/blocks/stats.h"

#include "control.pb-c.h"

#define GRANT_SIZE 64

struct block_service;
struct link;
struct locate;
struct protocol;
struct split_wait;

/* A chain that an engine has asked for. */
struct engine_lookup {
	struct digest grant; /* its digest, as in the hooks below */
	struct store_owner owner;
	size_t count;
	struct block_name names[];
};

/* A lookup or a put under a grant, as it ended. */
struct grant_use {
	struct digest grant;
	struct store_owner owner;
	bool is_put;
	kvy_status status;
	struct block_name last; /* that it named */
	size_t count;           /* leading blocks that it found or stored */
	struct digest reached;  /* the key of the last of those */
};

struct block_hooks {
	/* Who holds this chain? Must be answered once, now or later, by block_service_located(). */
	void (*locate)(void *context, struct locate *locate, const Kvy__Locate *question);
	/* There are events to take. */
	void (*events_ready)(void *context);
	void *context;

	/* The rest are optional. */
	void (*looked_up)(void *context, const struct engine_lookup *lookup);
	void (*grant_used)(void *context, const struct grant_use *use);
	/* For each of so many blocks, of which the first has that hint. */
	struct recompute (*recompute)(void *context, const struct digest *grant, uint64_t hint,
	                              size_t count);
	/* A peer has blocks for that grant's request, but recomputing them is quicker. */
	void (*pull_declined)(void *context, const struct digest *grant);
	/* NULL unless that grant's request has a prefiller. Valid in this turn of the loop. */
	struct split_wait *(*split)(void *context, const struct digest *grant);
	/* Takes over fd, and carries its bytes to that node's block service. */
	void (*relay)(void *context, const Kvy__Relay *request, int fd);
};

/* Uses dir, the block budgets and what concerns the direct link of settings. */
struct block_service *block_service_create(struct loop *control, const struct settings *settings,
                                           const struct block_hooks *hooks, struct error *error);
/* Ends every connection and takes no more, so that the store only empties its queues. */
void block_service_close(struct block_service *service);
/* Every locate must have been answered. Safe on NULL. */
void block_service_destroy(struct block_service *service);

const char *block_service_local_url(const struct block_service *service);
/* Empty for a worker with no inbound port. */
const char *block_service_data_url(const struct block_service *service);
/* Who takes over the links that greet with FRAME_STAGING; with NULL they are closed. */
void block_service_divert(struct block_service *service,
                          void (*divert)(void *context, struct link *link), void *context);
/* Serves one more protocol at a listening socket, and takes both over. */
void block_service_speak(struct block_service *service, struct protocol *protocol, int listener);
/* For usage, dumps and the settled revision. */
struct store *block_service_store(struct block_service *service);

/* Copies the table. It applies to open connections too. */
void block_service_set_tenants(struct block_service *service, const Kvy__TenantTable *table);
/* Keys are refused after this time, unless it is moved again. */
void block_service_trust_until(struct block_service *service, kvy_time end);

/*
 * Keeps the VRAM tier out of the bytes claimed on each GPU, or STORE_WHOLE_GPU, until the next
 * call. True once it holds none of them, and where there is no tier.
 */
bool block_service_claim_vram(struct block_service *service,
                              const uint64_t claims[GPU_MAX_DEVICES]);

/* Takes over a connection that a frontend relays from a peer. */
void block_service_adopt(struct block_service *service, int fd);
/* Fills in the rates of its pulls. */
void block_service_report(const struct block_service *service, Kvy__Heartbeat *heartbeat);
/* Whether blocks that a request waits for are on their way from a peer. */
bool block_service_is_pulling(const struct block_service *service);
/* Visits what has been served since the last call. */
void block_service_drain_stats(struct block_service *service, block_stats_visitor *visit,
                               void *context);

/* holders is NULL when no frontend answered. */
void block_service_located(struct locate *locate, const Kvy__Holders *holders);

/*
 * Takes changes in the order in which they happened. Sets *lost when some were dropped because
 * too many were waiting.
 */
size_t block_service_take_events(struct block_service *service, struct store_event *events,
                                 size_t capacity, bool *lost);

/*
 * A socket for a built-in engine to inherit and open as "fd://N", or -1. Only connections made
 * through it may write ENGINE_ABI_PREFIX, and it accepts only grants.
 */
int block_service_engine_link(struct block_service *service, struct error *error);
/* Makes an API key for one owner. False for a tenant that is not in the table. */
bool block_service_grant(struct block_service *service, const uint8_t tenant_id[TENANT_ID_SIZE],
                         const char *domain, char grant[GRANT_SIZE]);
/* The grant lasts a little longer, for exports that are under way. */
void block_service_end_grant(struct block_service *service, const char *grant);
