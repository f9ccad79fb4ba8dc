/* What engines need of this host: directories, ports, a user and the built-in program. */
#pragma once

#include "base/settings.h"
#include "loop/child.h"

/* One for the worker. */
struct launcher {
	const struct settings *settings;
	char *builtin; /* the path of kvyard-engine-llama */
	char *sockets; /* a directory that only the worker's user can enter */
	int sockets_fd;
	unsigned launches;
	char *workspace; /* where commands run */
	struct child_user user;
	bool has_user;
};

/* Needs launcher_finish() even when it fails. */
bool launcher_init(struct launcher *launcher, const struct settings *settings, struct error *error);
void launcher_finish(struct launcher *launcher);

/* Whether the built-in engine and its llama-server are installed now. */
bool launcher_has_builtin(const struct launcher *launcher);
/* A free loopback port that no other kvyard takes until *lock is closed; or 0. */
int launcher_reserve_port(int *lock, struct error *error);
/* Let the engines' user, if there is one, read a staged path or connect to a socket. */
void launcher_share_files(const struct launcher *launcher, const char *entry);
void launcher_share_socket(const struct launcher *launcher, const char *path);
/* An engine that was killed leaves its socket, and the directory beside it. */
void launcher_remove_socket(const char *path);
/* Closes a port's lock or an engine's link unless *fd is 0, and leaves it 0. */
void launcher_close(int *fd);
