/* Turns a model into what starts its engine on this node: words, environment, user and address. */
#pragma once

#include "checkpoint/staging.h"
#include "worker/engines/connector.h"
#include "worker/engines/host.h"
#include "worker/engines/process.h"

/* One for the worker. */
struct launcher {
	const struct replica_host *host;
	const Kvy__Resources *resources;
	char *builtin;
	char *sockets; /* a directory that only the worker's user can enter */
	int sockets_fd;
	unsigned launches;
	char *workspace; /* where commands run */
	struct child_user user;
	bool has_user;
};

/* Needs launcher_finish() even when it fails. */
bool launcher_init(struct launcher *launcher, const struct replica_host *host,
                   const Kvy__Resources *resources, struct error *error);
void launcher_finish(struct launcher *launcher);

struct launch_order {
	const Kvy__ModelSpec *spec;
	const struct staging *staged; /* NULL when there are no files, or none yet */
	uint64_t devices;             /* the GPUs that it may use */
	uint64_t allowance;           /* bytes, for the built-in engine */
};

struct launch {
	struct command_line command; /* empty for a server that someone else runs */
	char *url;                   /* without a path */
	char *unix_socket;           /* or NULL */
	char *authorization;         /* a header line, or NULL */
	char *ready_path;
	int port_lock; /* 0 for none */
	struct vllm_connector connector;
};

/* Each fills a zeroed launch, which needs launch_finish() even when it fails. */
bool launch_engine(struct launch *launch, struct launcher *launcher,
                   const struct launch_order *order, struct error *error);
void launch_install(struct launch *launch, struct launcher *launcher,
                    const struct launch_order *order);
/* Leaves it zeroed. */
void launch_finish(struct launch *launch);
