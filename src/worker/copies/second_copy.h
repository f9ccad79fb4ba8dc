/* Offers the prefixes that are hit often to peers, so that a crash does not lose them. */
#pragma once

#include "worker/copies/host.h"

/* NULL when the settings turn it off. host must outlive it. */
struct second_copy *second_copy_create(const struct copy_host *host);
/* Safe on NULL. */
void second_copy_destroy(struct second_copy *second_copy);
