#include "worker/blocks/peers.h"
#include "base/log.h"
#include "base/net.h"
#include "link/member.h"

#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define MAX_PEERS_WITH_LINKS 64
#define FIRST_BACKOFF (5 * SECOND)
#define MAX_DOUBLINGS 6
#define EVIDENCE (100 * MILLISECOND)
/* Within a host, all that a shorter pull shows is how busy the processors were. */
#define LOOPBACK_EVIDENCE (2 * SECOND)

static void close_links(struct block_peer *peer)
{
	while (peer->idle_count)
		link_finish(&peer->idle[--peer->idle_count]);
}

static void drop(struct block_peers *peers, struct block_peer *peer)
{
	DL_DELETE(peers->list, peer);
	peers->count--;
	close_links(peer);
	free(peer->name);
	free(peer);
}

void peers_finish(struct block_peers *peers)
{
	while (peers->list)
		drop(peers, peers->list);
}

static void trim(struct block_peers *peers, size_t most, kvy_time used_since)
{
	struct block_peer *peer, *next;

	DL_FOREACH_SAFE (peers->list, peer, next) {
		if (peers->count <= most && peer->used_at >= used_since)
			break;
		if (!peer->users)
			drop(peers, peer);
	}
}

void peers_expire(struct block_peers *peers, kvy_time now)
{
	trim(peers, MAX_PEERS, now - PEER_MEMORY);
}

/* One that may not be dialled is avoided for as long as it is remembered. */
static struct block_peer *add(struct block_peers *peers, const char *name, bool relayed)
{
	struct error error;

	trim(peers, MAX_PEERS - 1, INT64_MIN);
	struct block_peer *peer = xcalloc(1, sizeof(*peer));
	peer->name = xstrdup(name);
	peer->relayed = relayed;
	if (!*name) {
		peer->retry_at = INT64_MAX;
	} else if (!relayed && !member_address(name, &peers->settings, &peer->address, &error)) {
		peer->retry_at = INT64_MAX;
		log_warn("cannot pull blocks from %s: %s", name, error.message);
	}
	peer->bandwidth.evidence =
		net_is_loopback(peer->address.place) ? LOOPBACK_EVIDENCE : EVIDENCE;
	peers->count++;
	return peer;
}

struct block_peer *peers_find(struct block_peers *peers, const char *name, bool relayed,
                              kvy_time now)
{
	struct block_peer *peer, *found = NULL;
	size_t later = peers->count;

	DL_FOREACH (peers->list, peer) {
		if (peer->relayed == relayed && strcmp(peer->name, name) == 0)
			found = peer;
		else if (later > MAX_PEERS_WITH_LINKS)
			close_links(peer);
		later--;
	}
	if (found)
		DL_DELETE(peers->list, found);
	else
		found = add(peers, name, relayed);
	found->used_at = now;
	DL_APPEND(peers->list, found);
	return found;
}

void peer_enter(struct block_peer *peer, struct block_transfer *transfer)
{
	peer->users++;
	link_init(&transfer->link, -1);
	if (peer->idle_count)
		transfer->link = peer->idle[--peer->idle_count];
}

/* An address that never answers costs a second each time, and the relay stands in meanwhile. */
static void back_off(struct block_peer *peer, const char *cause, kvy_time now)
{
	if (now < peer->retry_at)
		return;
	log_warn("cannot pull blocks from %s%s: %s", peer->name, peer->relayed ? " over NATS" : "",
	         cause);
	peer->retry_at =
		now + (FIRST_BACKOFF << (peer->relayed ? 0 : MIN(peer->failures, MAX_DOUBLINGS)));
	peer->failures++;
}

void peer_leave(struct block_peers *peers, struct block_peer *peer, struct block_transfer *transfer)
{
	const struct bandwidth_sample sample = {
		transfer->advanced, transfer->answered - transfer->started,
		transfer->advanced - transfer->started, transfer->bytes};
	struct bandwidth *overall = peer->relayed ? &peers->relayed : &peers->direct;

	peer->users--;
	/* The link was thought quick enough, so its earlier samples are out of date. */
	if (transfer->cut_short)
		peer->bandwidth = (struct bandwidth){.evidence = peer->bandwidth.evidence};
	if (sample.bytes) {
		peer->failures = 0;
		bandwidth_add(&peer->bandwidth, &sample);
		overall->evidence = peer->bandwidth.evidence;
		bandwidth_add(overall, &sample);
	}
	if (transfer->peer_failed)
		back_off(peer, transfer->error.message, clock_now());
	/* A frontend checks the tenant of a relayed link once, so none is used again. */
	if (!peer->relayed && channel_is_open(&transfer->link) && peer->idle_count < MAX_IDLE_LINKS)
		peer->idle[peer->idle_count++] = transfer->link;
	else
		link_finish(&transfer->link);
}
