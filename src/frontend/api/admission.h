/* The keys behind open requests: their limits, and their end when a key is rotated or removed. */
#pragma once

#include "frontend/frontend.h"
#include "http/reply.h"

#define DEFAULT_MAX_REQUESTS 1024
/* The tenant of a key that is valid now, or NULL. */
const Kvy__Tenant *admission_tenant(struct frontend *frontend, const struct digest *key);
const Kvy__Tenant *admission_tenant_by_id(struct frontend *frontend, ProtobufCBinaryData id);
/* What has replaced the join file's admin key; NULL for a key that was never rotated away. */
const Kvy__AdminKey *admission_rotation(const struct frontend *frontend);
bool admission_is_admin(const struct frontend *frontend, const struct digest *key);

/*
 * Counts the request until admission_leave(), or refuses it with 429. tenant is NULL for the admin.
 */
void admission_enter(struct frontend *frontend, struct http_request *request,
                     const struct digest *key, const Kvy__Tenant *tenant);
void admission_leave(struct frontend *frontend, struct http_request *request);
/* Lets the request outlive its key, which it is about to replace. */
void admission_spare(struct http_request *request);
size_t admission_count(const struct frontend *frontend);

void admission_reconcile(struct frontend *frontend);
void admission_finish(struct frontend *frontend);
