/* Clients that misuse the memory which they share with a worker. */
#include "base/digest.h"
#include "link/ring.h"
#include "rig.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#define MAPPED (RING_CONTROL_SIZE + 2 * RING_SIZE)

TestSuite(shared, .init = rig_start, .fini = rig_stop);

/* Greets by hand, to keep the memory's descriptor. */
static int open_shared(struct link *link, int dialer)
{
	struct hello hello = OUR_HELLO;
	int pair[2], memory;

	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	cr_assert_eq(dialer_send(dialer, pair[1]), FLOW_DONE);
	close(pair[1]);
	link_init(link, pair[0]);
	hello.features = FEATURE_RING;
	cr_assert_eq(write(pair[0], &hello, sizeof(hello)), (ssize_t)sizeof(hello));
	eventually(socket_receive_descriptor(pair[0], &hello, sizeof(hello), &memory) == FLOW_DONE);
	link->transport.ring = ring_attach(pair[0], memory);
	cr_assert(link->transport.ring);
	return memory;
}

static void misuse(int memory, int how)
{
	uint8_t *bytes = mmap(NULL, MAPPED, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
	struct ring_side *client = (struct ring_side *)bytes;

	cr_assert_neq(ftruncate(memory, 0), 0);
	if (how == 0)
		random_fill(bytes, RING_CONTROL_SIZE);
	if (how == 1)
		cr_assert_eq(
			fallocate(memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, MAPPED),
			0);
	if (how == 2)
		client->sent += RING_SIZE / 2;
	munmap(bytes, MAPPED);
}

Test(shared, a_client_that_wrecks_it_or_dies_in_a_get_or_a_put_leaves_nothing_behind)
{
	struct store *store = block_service_store(w1->service);
	struct sample_chain *held = sample_new(1, 1, 8 * MIB);
	struct sample_chain *unfinished = sample_new(2, 1, 8 * MIB);
	char grant[GRANT_SIZE];
	struct error error;
	struct link link;

	sample_put(w1->alice, held);
	rig_enter();
	int dialer = block_service_engine_link(w1->service, &error);
	cr_assert(block_service_grant(w1->service, rig_proof(&rig.alice).tenant_id, test_id.domain,
	                              grant));
	rig_leave();
	for (int round = 0; round < 8; round++) {
		int memory = open_shared(&link, dialer);
		bool put = round % 2;

		bare_scope(&link, grant);
		bare_request(
			&link, put ? FRAME_PUT : FRAME_GET, LONG_MS,
			(struct wanted){(put ? unfinished : held)->blocks[0].prefix, 0, 8 * MIB});
		if (put) {
			link_queue(&link, FRAME_DATA, KVY_OK, &(struct data_head){8 * MIB},
			           sizeof(struct data_head));
			assert_status(
				channel_send(&link, unfinished->blocks[0].data, 4 * MIB, &forever),
				KVY_OK);
		} else {
			assert_status(bare_status(&link), KVY_OK);
		}
		misuse(memory, round / 2);
		send(link.transport.fd, "", 1, MSG_NOSIGNAL);
		sample_expect(w1->alice, held);
		link_finish(&link);
		close(memory);
		eventually(store_usage(store).ram_bytes == 8 * MIB);
	}
	close(dialer);
	assert_status(sample_lookup(w1->alice, unfinished, NULL), KVY_MISS_ABSENT);
	assert_status(kvy_invalidate(w1->alice, &patient, &test_id, held->blocks, 1), KVY_OK);
	eventually(store_usage(store).ram_bytes == 0);
}
