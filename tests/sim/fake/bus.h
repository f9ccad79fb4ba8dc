/*
 * In place of src/bus/bus.c: core NATS. It keeps the order of one sender's messages to one
 * receiver, and otherwise delays and drops them as each host's link says.
 */
#pragma once

#include "bus/bus.h"
#include "scheduler.h"

/* The connection of the process on that host, or NULL. */
struct bus *nats_bus_of(const struct sim_host *host);
struct sim_host *nats_host_of(const struct bus *bus);
const char *nats_name_of(const struct bus *bus);
/* Cuts off the members with this user, and refuses it from now on. */
void nats_revoke(const char *user);
