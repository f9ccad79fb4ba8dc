#include "link/ring.h"
#include "base/digest.h"
#include "block/checksum.h"
#include "link/channel.h"
#include "link/copy.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

static const struct link_timeout timeout = {INT64_MAX, .stall = MINUTE};
static struct link worker, client;
static struct ring_side *sides;
static int memory;

static void share(void)
{
	int pair[2];

	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	link_init(&worker, pair[0]);
	link_init(&client, pair[1]);
	worker.transport.ring = ring_create(pair[0], &memory);
	client.transport.ring = ring_attach(pair[1], memory);
	cr_assert(worker.transport.ring && client.transport.ring);
	sides = mmap(NULL, RING_CONTROL_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
}

static void part(void)
{
	link_finish(&worker);
	link_finish(&client);
}

TestSuite(ring, .init = share, .fini = part);

#define ROUNDS 300
static uint8_t noise[3 * RING_SIZE];

static size_t next_size(unsigned *seed)
{
	size_t bound = sizeof(noise) >> rand_r(seed) % 22;

	return 1 + (size_t)rand_r(seed) % bound;
}

static void receive_noise(struct link *link, size_t size)
{
	uint8_t *bytes = xmalloc(size);
	struct payload payload = {&(struct iovec){bytes, size}, .left = size};

	cr_assert_eq(channel_receive_payload(link, &payload, &timeout), KVY_OK);
	cr_assert(memcmp(bytes, noise, size) == 0);
	cr_assert_eq(payload.checksum, checksum_extend(0, noise, size));
	free(bytes);
}

static void *answer(UNUSED void *context)
{
	for (unsigned round = 0, seed = 1; round < ROUNDS; round++) {
		receive_noise(&worker, next_size(&seed));
		cr_assert_eq(channel_send(&worker, noise, next_size(&seed), &timeout), KVY_OK);
	}
	return NULL;
}

Test(ring, carries_any_sizes_both_ways_and_loses_no_wake_up)
{
	pthread_t thread;

	random_fill(noise, sizeof(noise));
	pthread_create(&thread, NULL, answer, NULL);
	for (unsigned round = 0, seed = 1; round < ROUNDS; round++) {
		cr_assert_eq(channel_send(&client, noise, next_size(&seed), &timeout), KVY_OK);
		receive_noise(&client, next_size(&seed));
	}
	pthread_join(thread, NULL);
	cr_assert(channel_is_idle(&client) && channel_is_idle(&worker));
}

Test(ring, gives_what_was_sent_before_the_other_side_closed)
{
	struct frame frame;

	link_queue(&worker, FRAME_RESULT, KVY_OK, NULL, 0);
	cr_assert_eq(channel_send(&worker, NULL, 0, &timeout), KVY_OK);
	cr_assert_not(channel_is_idle(&client));
	link_finish(&worker);
	cr_assert_eq(link_receive(&client, &frame), FLOW_DONE);
	cr_assert_not(channel_is_idle(&client));
	cr_assert_eq(channel_send(&client, noise, sizeof(noise), &timeout), KVY_MISS_UNAVAILABLE);
}

Test(ring, breaks_on_counts_that_cannot_be)
{
	const uint64_t counts[] = {RING_SIZE + 1, UINT64_MAX - RING_SIZE};
	struct iovec run = {noise, sizeof(noise)};
	size_t moved;

	for (size_t i = 0; i < COUNT_OF(counts); i++) {
		sides[0].sent = sides[0].received = counts[i];
		cr_assert_eq(transport_receive(&worker.transport, &run, 1, &moved), FLOW_BROKEN);
		cr_assert_eq(transport_send(&worker.transport, &run, 1, &moved), FLOW_BROKEN);
	}
}

Test(ring, cannot_be_resized_and_is_refused_unless_sealed)
{
	int loose = memfd_create("loose", MFD_CLOEXEC);

	cr_assert_neq(ftruncate(memory, 0), 0);
	cr_assert_neq(ftruncate(memory, 4 * RING_SIZE), 0);
	cr_assert_eq(ftruncate(loose, RING_CONTROL_SIZE + 2 * RING_SIZE), 0);
	cr_assert_null(ring_attach(client.transport.fd, loose));
	cr_assert_null(ring_attach(client.transport.fd, -1));
}

static atomic_bool scribbling = true;

static void *scribble(void *size)
{
	for (size_t at = 0; scribbling; at += 61)
		((volatile uint8_t *)noise)[at % *(size_t *)size]++;
	return NULL;
}

Test(copy, is_checksummed_as_stored_at_any_alignment_while_its_source_changes)
{
	static uint8_t target[100000];
	size_t room = sizeof(target);
	pthread_t thread;
	unsigned seed = 1;

	pthread_create(&thread, NULL, scribble, &room);
	for (size_t shift = 0; shift < 400; shift++) {
		size_t size = (size_t)rand_r(&seed) % (room - shift);
		uint32_t checksum = copy_checksummed(7, target + shift, noise + shift / 3, size);

		cr_assert_eq(checksum, checksum_extend(7, target + shift, size));
	}
	scribbling = false;
	pthread_join(thread, NULL);
}
