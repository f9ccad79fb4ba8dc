/* Turns a join file into a member's settings. */
#pragma once

#include "base/settings.h"
#include "trust/join.h"

struct member_setup {
	struct join join;
	struct host_port advertised;
	char *route, *staging_listen;
};

/* Fills in what the flags left unset. Needs member_finish(), after the settings' last use. */
bool member_prepare(struct member_setup *setup, struct settings *settings, enum member_kind kind,
                    struct error *error);
/* --dir, or else DIR/w1 for the join file DIR/w1.join. For the caller to free. */
char *member_directory(const struct settings *settings);
void member_finish(struct member_setup *setup);
