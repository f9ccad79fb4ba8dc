/* The llama-server process. For the main thread, but for server_await(). */
#pragma once

#include "engine/model.h"
#include "loop/child.h"

struct server {
	struct loop *loop;
	char *program;
	char *directory; /* private */
	int directory_fd;
	char *alias; /* a short path of the directory, which the server can use too */
	char *socket;
	struct child *child;

	_Atomic bool exited;
	bool serving; /* its output may now hold a tenant's text, and its exit stops the loop */
	bool crashed; /* by a signal */
	bool blames_template;
	char how[96];
	/* Its first error, or else its last line. Once it serves, its last crash report. */
	char complaint[512];
	bool complained;
};

/* Fills a zeroed server, which needs server_finish() even when this fails. */
bool server_init(struct server *server, struct loop *loop, const struct options *options,
                 struct error *error);
void server_finish(struct server *server);

/* hook may be NULL. */
bool server_start(struct server *server, const struct model *model, const struct hook *hook,
                  struct error *error);
/* Blocks until it has loaded the model, or has exited. The worker bounds the wait. */
bool server_await(const struct server *server);
void server_stop(struct server *server);
/* How it ended, and why. */
void server_explain(const struct server *server, struct error *error);
