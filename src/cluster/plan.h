/* The secrets and addresses of a one-host cluster, in cluster.json, and the files made of them. */
#pragma once

#include "base/error.h"

#include <jansson.h>

#define PLAN_MAX_WORKERS 64
#define PLAN_AS_BEFORE SIZE_MAX /* as a number of workers */
#define PLAN_NATS "nats"
#define PLAN_FRONTEND "frontend"
#define PLAN_NATS_CONFIG "nats.conf"

struct plan {
	const char *directory;
	char *path;
	json_t *document;
	size_t workers;
};

/*
 * Keeps what an earlier run chose where it can, and writes the NATS configuration and MEMBER.join.
 * listen is the frontend's address, or NULL. Needs plan_finish() even when it fails.
 */
bool plan_prepare(struct plan *plan, const char *directory, size_t workers, const char *listen,
                  struct error *error);
void plan_finish(struct plan *plan);

/* member is PLAN_NATS, PLAN_FRONTEND or "wN". */
const char *plan_address(const struct plan *plan, const char *member);
const char *plan_admin_key(const struct plan *plan);
const char *plan_api_key(const struct plan *plan); /* of tenant "default"; or NULL */
bool plan_set_api_key(struct plan *plan, const char *key, struct error *error);
