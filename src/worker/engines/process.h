/* A running command. Its whole process group ends with it, and with the worker. */
#pragma once

#include "base/words.h"
#include "loop/child.h"

struct command_line {
	struct words argv;
	struct words stop; /* run afterwards, however it ended; may be empty */
	struct words environment;
	const struct child_user *user;
	const char *directory;
	int link; /* see child_spec */
};

struct process_watcher {
	void (*line)(void *context, char *line);
	/* The process is gone, its memory free and its stop command done. */
	void (*ended)(void *context, bool succeeded, const char *how);
	void *context;
};

struct engine_process *process_start(struct loop *loop, const struct command_line *command,
                                     const struct process_watcher *watcher, struct error *error);
/* Asks it to exit, and kills it after timeout. `ended` follows. */
void process_stop(struct engine_process *process, kvy_duration timeout);
/* Kills it, with no callback and no stop command. Safe on NULL. */
void process_destroy(struct engine_process *process);

pid_t process_pid(const struct engine_process *process);
bool process_is_running(const struct engine_process *process);
/* Of the processes that are now in its group. */
kvy_duration process_cpu_time(const struct engine_process *process);
