#include "frontend/state/replica_set.h"

#include <utlist.h>

static struct roster *find_roster(const struct frontend *frontend, ProtobufCBinaryData spec_digest)
{
	struct roster *roster;

	HASH_FIND(hh, frontend->rosters, spec_digest.data, spec_digest.len, roster);
	return roster;
}

struct seat *roster_seats(const struct frontend *frontend, ProtobufCBinaryData spec_digest)
{
	const struct roster *roster = find_roster(frontend, spec_digest);

	return roster ? roster->seats : NULL;
}

static struct seat *seat_for(struct node *node, ProtobufCBinaryData spec_digest)
{
	struct roster *roster = find_roster(node->frontend, spec_digest);
	struct seat *seat;

	LL_FOREACH2 (node->seats, seat, neighbour)
		if (seat->roster == roster)
			return seat;
	if (!roster) {
		roster = xcalloc(1, sizeof(*roster));
		memcpy(roster->spec_digest.bytes, spec_digest.data, DIGEST_SIZE);
		HASH_ADD(hh, node->frontend->rosters, spec_digest, DIGEST_SIZE, roster);
	}
	seat = xmalloc(sizeof(*seat));
	*seat = (struct seat){.candidate.node = node->number, .node = node, .roster = roster};
	memcpy(&seat->candidate.name, digest_of(node->name, strlen(node->name)).bytes,
	       sizeof(seat->candidate.name));
	DL_APPEND(roster->seats, seat);
	LL_PREPEND2(node->seats, seat, neighbour);
	return seat;
}

static void vacate_all(struct node *node)
{
	for (struct seat *seat = node->seats; seat; seat = seat->neighbour) {
		seat->replica = NULL;
		seat->ready = false;
	}
}

static void remove_vacant(struct node *node)
{
	for (struct seat **link = &node->seats, *seat; (seat = *link);) {
		struct roster *roster = seat->roster;

		if (seat->replica || seat->candidate.own) {
			link = &seat->neighbour;
			continue;
		}
		*link = seat->neighbour;
		DL_DELETE(roster->seats, seat);
		free(seat);
		if (!roster->seats && node->frontend->rosters) {
			HASH_DEL(node->frontend->rosters, roster);
			free(roster);
		}
	}
}

void roster_hear(struct node *node)
{
	static const Kvy__Load unknown = KVY__LOAD__INIT;
	const Kvy__Heartbeat *heartbeat = node->heartbeat;

	vacate_all(node);
	for (size_t i = 0; i < heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = heartbeat->replicas[i];

		if (replica->phase == KVY__REPLICA__PHASE__STOPPING)
			continue;
		struct seat *seat = seat_for(node, replica->spec_digest);
		seat->replica = replica;
		seat->ready = replica->phase == KVY__REPLICA__PHASE__READY;
		seat->candidate.closed = !*heartbeat->data_url;
		seat->candidate.pull_rate = heartbeat->pull_rate;
		seat->candidate.relay_rate = heartbeat->relay_rate;
		candidate_hear(&seat->candidate, replica->load ? replica->load : &unknown,
		               clock_now());
	}
	remove_vacant(node);
}

void roster_forget(struct node *node)
{
	vacate_all(node);
	remove_vacant(node);
}
