/* A child process in a process group of its own, which dies when its parent does. */
#pragma once

#include "base/error.h"
#include "loop/loop.h"

#include <sys/types.h>

#define CHILD_LINK_FD 3

struct child_user {
	uid_t uid;
	gid_t groups[64]; /* the first is the primary one */
	size_t group_count;
};

struct child_spec {
	const struct child_user *user; /* NULL keeps the parent's */
	char *const *argv;             /* argv[0] is searched on PATH */
	char *const *environment;      /* NULL inherits it */
	const char *directory;         /* NULL inherits it */
	int link;          /* becomes CHILD_LINK_FD unless 0; nothing else is inherited */
	bool joins_group;  /* stays in the parent's process group, and is signalled alone */
	int orphan_signal; /* sent when the parent dies */
	/* Each line of stdout and stderr. NULL shares the parent's. */
	void (*line)(void *context, char *line);
	/* After the last line, with the rest of the group killed. how is "exited with status 1". */
	void (*exited)(void *context, bool succeeded, const char *how);
	void *context;
};

/* Call it on the main thread, whose loop takes the signals. */
struct child *child_spawn(struct loop *loop, const struct child_spec *spec, struct error *error);
pid_t child_pid(const struct child *child);
/* Asks the kernel, so it knows before `exited` is called. */
bool child_is_running(const struct child *child);
void child_signal(struct child *child, int number);
/* Kills the group and waits, if it still runs, with no callback. Safe on NULL and in `exited`. */
void child_destroy(struct child *child);
