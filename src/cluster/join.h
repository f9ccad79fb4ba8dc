/* A join file: all that a frontend or a worker needs to enter a cluster. */
#pragma once

#include "bus/bus.h"

#include <jansson.h>

struct join {
	struct bus_login login; /* a worker's user is its node's name */
	const char *admin_key;  /* a frontend's only */
	const char *listen;     /* likewise; may be NULL */
	json_t *document;       /* owns the texts after join_read() */
};

/* Needs join_finish() even when it fails. */
bool join_read(const char *path, enum member_kind kind, struct join *join, struct error *error);
void join_finish(struct join *join);
bool join_write(const char *path, const struct join *join, struct error *error);
