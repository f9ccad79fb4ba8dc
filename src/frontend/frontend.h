/* A frontend on a loop: its control plane, and the HTTP API in front of that. */
#pragma once

#include "base/settings.h"
#include "loop/loop.h"
#include "trust/join.h"

struct cluster;

/* Blocks until it has the cluster's records. settings and join must outlive it. */
struct frontend *frontend_create(struct loop *loop, const struct settings *settings,
                                 const struct join *join, struct error *error);
/* Takes over the listening socket. */
bool frontend_serve(struct frontend *frontend, int listener, bool secure, struct error *error);
/* It takes no new inference requests from now on. */
void frontend_drain(struct frontend *frontend);
size_t frontend_count_requests(const struct frontend *frontend);
/* False, with the reason, once NATS has refused it. */
bool frontend_check(struct frontend *frontend, struct error *error);
void frontend_destroy(struct frontend *frontend); /* safe on NULL */

const struct cluster *frontend_cluster(const struct frontend *frontend);
