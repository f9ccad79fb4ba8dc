/* The secrets and addresses of a one-host cluster, in cluster.json, and the files made of them. */
#pragma once

#include "base/settings.h"
#include "cluster/bootstrap.h"

#define PLAN_MAX_WORKERS 64
#define PLAN_AS_BEFORE SIZE_MAX /* as a number of workers */

struct plan {
	const struct settings *settings;
	const char *directory;
	char *path;
	json_t *document;
	size_t workers;
	int *ports; /* reserved, so that none is taken while its member is not listening */
	size_t port_count;
	char *url, *nats_url;
	bool secure; /* some listener has TLS */
};

/*
 * Keeps what an earlier run chose where it can, and writes the NATS configuration and the
 * frontend's join file. Needs plan_finish() even when it fails.
 */
bool plan_prepare(struct plan *plan, const struct settings *settings, const char *directory,
                  size_t workers, struct error *error);
void plan_finish(struct plan *plan);

/* listener is "nats", "frontend", "wN" or "wN-resp". */
const char *plan_address(const struct plan *plan, const char *listener);
const char *plan_admin_key(const struct plan *plan);
const char *plan_api_key(const struct plan *plan); /* of tenant "default"; or NULL */
bool plan_set_api_key(struct plan *plan, const char *key, struct error *error);
/* The frontend takes it at its next start, over any that a rotation made. */
bool plan_renew_admin_key(struct plan *plan, struct error *error);
