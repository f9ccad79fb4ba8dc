/* Versions of nats-server, and what kvyard knows against each. */
#pragma once

#include <stdbool.h>

/* Zeroed, it is older than any. */
struct server_version {
	unsigned major, minor, patch;
};

/* Reads the first MAJOR.MINOR.PATCH in a text such as "nats-server: v2.10.27". */
bool server_version_parse(const char *text, struct server_version *version);
bool server_version_is_before(struct server_version version, struct server_version other);
/* Whether it takes `sync_interval: always`. */
bool server_version_can_sync(struct server_version version);
/* Why it should be replaced, as words that can follow its name; or NULL. */
const char *server_version_flaw(struct server_version version);
