/* Asks the frontends' directory who holds a chain of blocks, and has a frontend relay a pull. */
#pragma once

#include "bus/bus.h"
#include "worker/blocks/service.h"

struct directory_client *directory_client_create(struct loop *loop, struct bus *bus);
/* Call bus_stop() first. Safe on NULL. */
void directory_client_destroy(struct directory_client *client);

/* A sign of life of a frontend. */
void directory_client_hear(struct directory_client *client, const char *frontend);
/* The frontend has said that it stops. */
void directory_client_forget(struct directory_client *client, const char *frontend);
/* For a worker that leaves, and so would hear no answer. */
void directory_client_forget_all(struct directory_client *client);
bool directory_client_hears(struct directory_client *client, const char *frontend);
/* The one whose turn it is; NULL when none can be reached. */
const char *directory_client_pick_frontend(struct directory_client *client);
/* These two are the block service's hooks of the same names. A NULL client finds nobody. */
void directory_client_locate(struct directory_client *client, struct locate *locate,
                             const Kvy__Locate *chain);
void directory_client_relay(struct directory_client *client, const Kvy__Relay *request, int fd);
