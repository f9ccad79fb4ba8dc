/* What exists outside the cluster: hosts, nodes, tenants, and the models that the admin may add. */
#pragma once

#include "base/digest.h"
#include "scheduler.h"

#include <protobuf-c/protobuf-c.h>

#define FRONTENDS 3
#define NODES 8
/* The last of these hosts runs a second worker on some node's join file, now and then. */
#define WORKERS (NODES + 1)
#define HOSTS (FRONTENDS + WORKERS)
#define MODELS 4
#define TENANTS 3
#define MAX_REVISIONS 64
#define ADMIN_KEY "admin-key"

struct sim_node {
	const char *name;
	const char *label; /* its zone, which the admin gives it */
	uint64_t memory;
};

struct sim_model {
	const char *name;
	kvy_duration load_timeout; /* 0 leaves the budget to the size */
};

enum revision_flaw {
	FLAW_EXITS, /* while it loads */
	FLAW_HANGS, /* so its budget ends it */
};

struct sim_revision {
	size_t number, model;
	char path[32];
	struct digest digest;
	struct digest spec_digest; /* known once it has been in a record */
	uint64_t bytes, memory;
	unsigned chunks; /* stand for all its bytes in a transfer */
	unsigned slots;
	kvy_duration load_time;
	unsigned flawed_nodes; /* a bit for each node where it does not load */
	enum revision_flaw flaw;
};

/* Workers first, so that a node's number is its usual host's. */
extern struct sim_host hosts[HOSTS];
extern struct sim_node nodes[NODES];
extern struct sim_model models[MODELS];
extern const char *const tenant_names[TENANTS];
extern const char *const zones[2];

static inline struct sim_host *frontend_host(size_t index)
{
	return &hosts[WORKERS + index];
}

static inline bool is_frontend(const struct sim_host *host)
{
	return host->number >= WORKERS;
}

static inline bool revision_fails_on(const struct sim_revision *revision, size_t node)
{
	return revision->flawed_nodes >> node & 1;
}

void catalogue_invent(void);

/* Each is an index, and aborts for an unknown name. */
size_t node_number(const char *name);
size_t model_number(const char *name);
bool node_matches(size_t node, char *const *selector, size_t count);

/* A sound one that loads inside its budget; NULL when the catalogue is full. */
struct sim_revision *revision_invent(size_t model);
/* The first for NULL, and NULL after the last. */
const struct sim_revision *revision_next(const struct sim_revision *after);
struct sim_revision *revision_at(const char *path);
const struct sim_revision *revision_with_digest(const void *digest);
/* NULL for an empty digest. */
const struct sim_revision *revision_with_spec(ProtobufCBinaryData spec_digest);
/* Worked out here, and not by the code under test. */
kvy_duration revision_budget(const struct sim_revision *revision);
