#include "worker/directory/frontend_set.h"

#include <stdio.h>
#include <string.h>

static struct heard_frontend *find(struct frontend_set *set, const char *name)
{
	for (size_t i = 0; i < FRONTEND_SET_MAX; i++)
		if (strcmp(set->members[i].name, name) == 0)
			return &set->members[i];
	return NULL;
}

void frontend_set_hear(struct frontend_set *set, const char *name, kvy_time now)
{
	struct heard_frontend *frontend = find(set, name);

	for (size_t i = 0; !frontend && i < FRONTEND_SET_MAX; i++)
		if (now >= set->members[i].until)
			frontend = &set->members[i];
	if (!frontend)
		return;
	if (now >= frontend->until) {
		snprintf(frontend->name, sizeof(frontend->name), "%s", name);
		frontend->since = now;
	}
	frontend->until = now + FRONTEND_SILENCE;
	frontend->suspected = false;
}

void frontend_set_suspect(struct frontend_set *set, const char *name)
{
	struct heard_frontend *frontend = find(set, name);

	if (frontend)
		frontend->suspected = true;
}

void frontend_set_forget(struct frontend_set *set, const char *name)
{
	struct heard_frontend *frontend = find(set, name);

	if (frontend)
		frontend->until = 0;
}

bool frontend_set_hears(struct frontend_set *set, const char *name, kvy_time now)
{
	const struct heard_frontend *frontend = find(set, name);

	return frontend && now < frontend->until;
}

/* Higher is better; 0 for one that is silent. */
static int rank(const struct heard_frontend *frontend, kvy_time now)
{
	if (now >= frontend->until)
		return 0;
	if (frontend->suspected)
		return 1;
	return now - frontend->since < FRONTEND_WARM_UP ? 2 : 3;
}

const char *frontend_set_pick(struct frontend_set *set, kvy_time now)
{
	const char *names[FRONTEND_SET_MAX];
	size_t count = 0;
	int best = 1;

	for (size_t i = 0; i < FRONTEND_SET_MAX; i++) {
		int own = rank(&set->members[i], now);

		if (own > best) {
			best = own;
			count = 0;
		}
		if (own == best)
			names[count++] = set->members[i].name;
	}
	return count ? names[set->turn++ % count] : NULL;
}
