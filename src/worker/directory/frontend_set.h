/* The frontends that a worker has heard of late, and whose turn it is to be asked. Free of I/O. */
#pragma once

#include "base/clock.h"
#include "bus/subjects.h"

#define FRONTEND_SET_MAX 32 /* further ones are not asked */
#define FRONTEND_SILENCE (3 * SECOND)
/* A frontend that has just appeared is still collecting the workers' blocks. */
#define FRONTEND_WARM_UP (2 * SECOND)

struct heard_frontend {
	char name[MEMBER_NAME_SIZE];
	kvy_time since; /* heard without a break */
	kvy_time until; /* when it counts as silent */
	bool suspected; /* a call to it has failed since it was last heard */
};

/* Starts zeroed, with any turn. */
struct frontend_set {
	struct heard_frontend members[FRONTEND_SET_MAX];
	unsigned turn;
};

void frontend_set_hear(struct frontend_set *set, const char *name, kvy_time now);
void frontend_set_suspect(struct frontend_set *set, const char *name);
/* It counts as silent until it is heard again. */
void frontend_set_forget(struct frontend_set *set, const char *name);
bool frontend_set_hears(struct frontend_set *set, const char *name, kvy_time now);
/* Takes turns among the best: not suspected, then warmed up. NULL when all are silent. */
const char *frontend_set_pick(struct frontend_set *set, kvy_time now);
