#include "base/words.h"
#include "frontend/state/cluster.h"

#include <stdio.h>

#define FRONTEND_SILENCE (8 * SECOND)

struct peer_frontend {
	char name[MEMBER_NAME_SIZE];
	kvy_time heard;
	UT_hash_handle hh;
};

static struct peer_frontend *find(const struct cluster *cluster, const char *name)
{
	struct peer_frontend *peer;

	HASH_FIND_STR(cluster->peer_frontends, name, peer);
	return peer;
}

void cluster_hear_beacon(struct cluster *cluster, const char *name, kvy_time now)
{
	struct peer_frontend *peer = find(cluster, name);

	if (!peer) {
		peer = xcalloc(1, sizeof(*peer));
		snprintf(peer->name, sizeof(peer->name), "%s", name);
		HASH_ADD_STR(cluster->peer_frontends, name, peer);
	}
	peer->heard = now;
	if (strcmp(name, cluster->name) == 0)
		cluster->echoed = now;
}

size_t cluster_count_frontends(const struct cluster *cluster)
{
	return HASH_COUNT(cluster->peer_frontends);
}

bool cluster_frontend_is_dead(const struct cluster *cluster, const char *name, kvy_time now)
{
	return cluster_is_known(cluster, now) && !find(cluster, name);
}

const char *cluster_other_frontend(const struct cluster *cluster, char *const *except, size_t count)
{
	for (const struct peer_frontend *peer = cluster->peer_frontends; peer; peer = peer->hh.next)
		if (strcmp(peer->name, cluster->name) != 0 &&
		    !words_contain(except, count, peer->name))
			return peer->name;
	return NULL;
}

void peer_frontends_tick(struct cluster *cluster, bool paused, kvy_time now)
{
	struct peer_frontend *peer, *next;

	TABLE_DRAIN (cluster->peer_frontends, peer, next) {
		if (paused)
			peer->heard = now;
		if (now - peer->heard > FRONTEND_SILENCE)
			free(peer);
		else
			HASH_ADD_STR(cluster->peer_frontends, name, peer);
	}
}

void peer_frontends_finish(struct cluster *cluster)
{
	struct peer_frontend *peer, *next;

	TABLE_DRAIN (cluster->peer_frontends, peer, next)
		free(peer);
}
