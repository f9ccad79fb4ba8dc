/* The keys behind open requests: their limits, and their end when a key is rotated or removed. */
#pragma once

#include "frontend/policy/load_shed.h"
#include "frontend/state/cluster.h"
#include "http/reply.h"

#define DEFAULT_MAX_REQUESTS 1024

struct admission {
	const struct cluster *cluster;
	struct digest admin_key; /* of the join file */
	size_t tenant_requests;  /* that are open */

	struct active_request *requests;
	struct rate_limit *rate_limits;
	struct load_shed load_shed;
	kvy_time swept;
	uint64_t keys_revision; /* against which the open requests were last checked */
};

void admission_init(struct admission *admission, const struct cluster *cluster,
                    const char *admin_key);
void admission_finish(struct admission *admission);
void admission_reconcile(struct admission *admission);

/* What has replaced the join file's admin key; NULL for a key that was never rotated away. */
const Kvy__AdminKey *admission_rotation(const struct admission *admission);
bool admission_is_admin(const struct admission *admission, const struct digest *key);

/* Counts the request until admission_leave(), or refuses it. The admin has no tenant. */
void admission_enter(struct admission *admission, struct http_request *request,
                     const struct digest *key, const Kvy__Tenant *tenant);
/* Counts size more bytes of its body, or refuses it. */
void admission_receive(struct admission *admission, struct http_request *request, size_t size);
/* It has gone to a worker, and is no longer refused to make room for another. */
void admission_protect(struct http_request *request);
void admission_leave(struct admission *admission, struct http_request *request);
/* Lets the request outlive its key, which it is about to replace. */
void admission_spare(struct http_request *request);
