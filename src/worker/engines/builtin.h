/* Starts kvyard-engine-llama for a model. */
#pragma once

#include "checkpoint/staging.h"
#include "worker/engines/process.h"
#include "worker/engines/replicas.h"

struct builtin {
	const struct replica_host *host;
	struct http_client *http;
	char *program;
	char *directory; /* of the engines' sockets, which only this user can enter */
	int directory_fd;
	unsigned started;
};

/* Needs builtin_finish() even when it fails. */
bool builtin_init(struct builtin *builtin, const struct replica_host *host,
                  struct http_client *http, struct error *error);
void builtin_finish(struct builtin *builtin);
bool builtin_is_installed(const struct builtin *builtin);
struct process *builtin_start(struct builtin *builtin, const Kvy__ModelSpec *model,
                              const struct staging *staged, kvy_duration budget,
                              const struct process_watcher *watcher, struct error *error);
