/* Chooses the nats-server that `kvyard up` runs. */
#pragma once

#include "base/error.h"
#include "bus/server_version.h"

struct nats_program {
	char *path; /* absolute, for the caller to free */
	struct server_version version;
};

/*
 * The one in the setting, which may be NULL; or else the newer of the host's and kvyard's own,
 * since an older server may not read a newer one's files. It calls program_run().
 */
bool nats_program_find(struct nats_program *program, const char *setting, struct error *error);
