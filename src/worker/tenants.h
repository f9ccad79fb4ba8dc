/* The tenants that may use this node, as the frontends have sent them. Free of I/O. */
#pragma once

#include "base/table.h"

#include "control.pb-c.h"

#include <stdbool.h>

struct node_tenant {
	Kvy__Tenant *tenant;
	uint64_t added;    /* the revision of the table that brought it */
	bool is_mentioned; /* only while changes are checked */
	UT_hash_handle hh, by_name;
};

/* Starts zeroed. */
struct node_tenants {
	bool received;
	uint64_t revision;
	struct node_tenant *entries, *by_name;
};

enum tenant_update {
	TENANTS_APPLIED,
	TENANTS_STALE, /* it has that revision, or a later one */
	TENANTS_GAP,   /* changes to a table that it does not have */
};

/* Takes a whole table, or changes. Entries that the block service cannot use are left out. */
enum tenant_update node_tenants_apply(struct node_tenants *set, const Kvy__TenantTable *table);
void node_tenants_finish(struct node_tenants *set);

/* NULL for none. */
const Kvy__Tenant *node_tenants_find(const struct node_tenants *set, ProtobufCBinaryData id);
bool node_tenants_has_name(const struct node_tenants *set, const char *name);
/* The whole table, valid until the next change. The caller frees its array `tenants`. */
Kvy__TenantTable node_tenants_table(const struct node_tenants *set);
