/* What a worker knows of the peers that it pulls from. For the control loop. */
#pragma once

#include "base/settings.h"
#include "worker/blocks/bandwidth.h"
#include "worker/blocks/transfer.h"

#define MAX_IDLE_LINKS 2
#define MAX_PEERS 1024
/* Longer than a measured bandwidth or a backoff lasts. */
#define PEER_MEMORY (10 * MINUTE)

/* One way to one worker: its direct link, or a frontend's relay. */
struct block_peer {
	char *name; /* a URL; or, when it is relayed, the node */
	bool relayed;
	struct address address;
	struct bandwidth bandwidth;
	kvy_time retry_at;
	unsigned failures; /* in a row */
	kvy_time used_at;
	size_t users;
	struct link idle[MAX_IDLE_LINKS];
	size_t idle_count;
	struct block_peer *prev, *next;
};

/* Zero all but the settings. */
struct block_peers {
	struct settings settings;
	struct block_peer *list; /* the least recently used first */
	size_t count;
	struct bandwidth direct, relayed; /* over all of them */
};

void peers_finish(struct block_peers *peers);
/* It lasts until the next call of either of these, or while it is entered. */
struct block_peer *peers_find(struct block_peers *peers, const char *name, bool relayed,
                              kvy_time now);
/* Forgets the peers that nobody has looked for in PEER_MEMORY, and closes their links. */
void peers_expire(struct block_peers *peers, kvy_time now);
/* Gives the transfer an idle link, or a closed one. */
void peer_enter(struct block_peer *peer, struct block_transfer *transfer);
/* Takes the link back, and learns from how the transfer went. */
void peer_leave(struct block_peers *peers, struct block_peer *peer,
                struct block_transfer *transfer);
