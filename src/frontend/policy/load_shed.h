/*
 * Bounds the requests that a frontend holds, and the bytes of their bodies. When either is used
 * up, the tenant that holds the most of it is the one refused.
 */
#pragma once

#include "base/memory.h"
#include "frontend/state/tenants.h"

#define MAX_HELD_REQUESTS 4096
#define MAX_HELD_BYTES (1024 * MIB)

enum shed_resource {
	SHED_REQUESTS,
	SHED_BYTES,
	SHED_RESOURCES,
};

/* One request's. Zero it, then set the first two fields. */
struct shed_entry {
	void *context;
	uint8_t tenant_id[TENANT_ID_SIZE];

	struct shed_account *account; /* NULL while it holds nothing */
	size_t held[SHED_RESOURCES];
	struct shed_entry *prev, *next; /* while it may be refused in favour of another */
};

/* Empty when zeroed. */
struct load_shed {
	struct shed_account *accounts;
	size_t held[SHED_RESOURCES];
};

/*
 * NULL once the entry holds that much more. Otherwise the entry to refuse, which may be this one:
 * release it, and ask again unless it is.
 */
struct shed_entry *load_shed_reserve(struct load_shed *shed, struct shed_entry *entry,
                                     enum shed_resource resource, size_t amount);
/* An engine has begun on it, so it is no longer refused for another's sake. */
void load_shed_protect(struct shed_entry *entry);
/* May be called twice. */
void load_shed_release(struct load_shed *shed, struct shed_entry *entry);
