/* An engine: an HTTP server in a child process, which must become ready within its budget. */
#pragma once

#include "http/client.h"

#include <sys/types.h>

struct engine_address {
	char url[64];         /* without a path */
	char unix_socket[64]; /* empty for TCP */
};

struct process_spec {
	const char *model; /* for the log */
	char *const *argv;
	char *const *environment;
	const char *directory;
	int link; /* see child_spec */
	struct engine_address address;
	const char *ready_path;
	kvy_duration budget;
};

struct process_watcher {
	void (*ready)(void *context);
	/* The process is gone, and its memory free. how includes its last lines of output. */
	void (*ended)(void *context, bool expired, const char *how);
	void *context;
};

struct process *process_start(struct loop *loop, struct http_client *http,
                              const struct process_spec *spec,
                              const struct process_watcher *watcher, struct error *error);
/* Asks it to exit, and insists after a while. `ended` follows. */
void process_stop(struct process *process);
/* Kills it, with no callback. Safe on NULL. */
void process_destroy(struct process *process);

pid_t process_pid(const struct process *process);
const struct engine_address *process_address(const struct process *process);
/* So far, or until it was ready. */
kvy_duration process_loading_time(const struct process *process);
