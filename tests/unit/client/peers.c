#include "worker/blocks/peers.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static struct block_peers peers;

static void finish(void)
{
	peers_finish(&peers);
}

TestSuite(peers, .fini = finish);

static struct block_peer *find(unsigned node, kvy_time now)
{
	char name[16];

	snprintf(name, sizeof(name), "n%u", node);
	return peers_find(&peers, name, true, now);
}

Test(peers, the_table_stays_bounded_while_its_oldest_is_in_use)
{
	struct block_peer *busy = find(0, 0);
	struct block_transfer transfer = {0};

	peer_enter(busy, &transfer);
	for (unsigned node = 1; node < 2 * MAX_PEERS; node++)
		find(node, 0);
	cr_assert_eq(peers.count, MAX_PEERS);
	cr_assert_eq(find(0, 0), busy);
	peer_leave(&peers, busy, &transfer);
}

Test(peers, one_that_is_no_longer_asked_for_is_forgotten_and_its_link_closed)
{
	struct block_peer *gone = find(1, 0);
	struct block_transfer transfer = {0};
	int pair[2];
	char byte;

	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	link_init(&gone->idle[gone->idle_count++], pair[0]);
	struct block_peer *busy = find(2, 0);
	peer_enter(busy, &transfer);
	find(3, 0);
	find(3, MINUTE);

	peers_expire(&peers, PEER_MEMORY);
	cr_assert_eq(peers.count, 3);
	peers_expire(&peers, PEER_MEMORY + SECOND);
	cr_assert_eq(peers.count, 2);
	cr_assert_eq(read(pair[1], &byte, 1), 0);
	peer_leave(&peers, busy, &transfer);
	peers_expire(&peers, HOUR);
	cr_assert_eq(peers.count, 0);
	close(pair[1]);
}

Test(peers, a_link_that_has_become_too_slow_for_a_split_is_known_at_once)
{
	const struct recompute block = {MIB, SECOND};
	struct block_peer *peer = find(1, 0);
	struct block_transfer quick = {.advanced = SECOND, .bytes = 100 * MIB};
	struct block_transfer slow = {.advanced = 5 * SECOND, .bytes = MIB / 2, .cut_short = true};

	peer_enter(peer, &quick);
	peer_leave(&peers, peer, &quick);
	cr_assert_eq(bandwidth_allow(&peer->bandwidth, MINUTE, block, 50), 50);
	peer_enter(peer, &slow);
	peer_leave(&peers, peer, &slow);
	cr_assert_eq(bandwidth_allow(&peer->bandwidth, MINUTE, block, 50), 0);
}
