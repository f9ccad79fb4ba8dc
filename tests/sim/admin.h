/* The admin, who uses the HTTP API of any frontend, and does not wait for one command to end. */
#pragma once

#include "base/error.h"
#include "catalogue.h"

/* Adds the nodes and the tenants. */
void admin_set_up(void);
void admin_add_models(void);
/* Commands at random, of the kinds that this schedule has. */
void admin_start(void);
void admin_stop(void);
void admin_add_weighted(size_t tenant, unsigned weight);
void admin_add_scaled(const struct sim_revision *revision, size_t least, size_t most);
/* Adds a model that takes half an hour to load, and returns that time. */
kvy_duration admin_add_giant(void);
/* Repeats a command that loses a race with a frontend's own write. */
void admin_remove_models(void);
/* Removes the tenants, and the nodes that have no worker. */
void admin_clean_up(void);

/* False, with the oldest, while a command is under way. */
bool admin_is_done(struct error *error);
/* The last moment at which a command to unload or remove the model was under way; or negative. */
kvy_time admin_last_unload(size_t model);
/* The last that the admin was given, which a lost reply may have outdated. */
const char *admin_tenant_key(size_t tenant);
