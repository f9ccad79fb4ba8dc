/* What `up` asks of its own frontend: join files for its workers, and a tenant. */
#pragma once

#include "cluster/admin_client.h"
#include "cluster/plan.h"

/* The element of `node ls` with that name, or NULL. */
const json_t *registration_find_node(const json_t *nodes, const char *name);
/* Leaves a valid NAME.join with today's addresses. nodes is the answer of `node ls`. */
bool register_worker(const struct plan *plan, struct admin_client *admin, const json_t *nodes,
                     const char *name, struct error *error);
bool register_tenant(struct plan *plan, struct admin_client *admin, struct error *error);
