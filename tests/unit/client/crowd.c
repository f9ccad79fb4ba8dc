/* Many connections that do little. Both of their ends are in this process, and are counted. */
#include "rig.h"

#include <linux/sockios.h>
#include <malloc.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#define IDLERS 1000
#define READERS 16
#define DESCRIPTORS 4096

TestSuite(crowd, .init = rig_start, .fini = rig_stop);

#ifdef __SANITIZE_ADDRESS__
size_t allocated(void) __asm__("__sanitizer_get_current_allocated_bytes");
#else
static size_t allocated(void)
{
	return mallinfo2().uordblks + mallinfo2().hblkhd;
}
#endif

/* What TCP sockets hold and have not sent. */
static size_t unsent(void)
{
	size_t total = 0;

	for (int fd = 0, bytes; fd < DESCRIPTORS; fd++)
		if (ioctl(fd, SIOCOUTQNSD, &bytes) == 0)
			total += (size_t)bytes;
	return total;
}

/* As the worker's end does by itself, which lets go of its buffers. */
static void rest(struct link *link)
{
	cr_assert_eq(link_receive(link, &(struct frame){0}), FLOW_WANT_READ);
}

static void admit_all(struct link *links, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		bare_open(&links[i], w1->local_url);
		bare_scope(&links[i], ALICE_KEY);
		rest(&links[i]);
	}
}

static void expect_service(void)
{
	kvy_client *bob = rig_client(w1->local_url, BOB_KEY);
	struct sample_chain *sample = sample_new(2, 4, 64 * KIB);

	sample_put(bob, sample);
	sample_expect(bob, sample);
}

Test(crowd, a_thousand_idle_connections_cost_little_and_all_stay_usable)
{
	static struct link links[IDLERS];
	/* Handshakes are slow under the sanitizers. */
	size_t count = rig.member ? IDLERS / 10 : IDLERS;
	struct rlimit limit;

	getrlimit(RLIMIT_NOFILE, &limit);
	cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){DESCRIPTORS, limit.rlim_max}), 0);
	rig_restart_worker(w1);
	size_t before = allocated();
	admit_all(links, count);
	eventually(allocated() < before + count * (rig.member ? 96 : 24) * KIB);
	expect_service();
	for (size_t i = 0; i < count; i++) {
		bare_scope(&links[i], BOB_KEY);
		link_finish(&links[i]);
	}
}

Test(crowd, a_connection_keeps_nothing_of_its_longest_request)
{
	struct sample_chain *sample = sample_new(1, 1, 100);
	struct link link;

	sample_put(w1->alice, sample);
	admit_all(&link, 1);
	size_t before = allocated();
	struct link_request *request =
		link_compose(&link, FRAME_LOOKUP, KVY_OK,
	                     sizeof(*request) + KVY_MAX_CHAIN * sizeof(struct wanted));
	*request = (struct link_request){.timeout_ms = LONG_MS};
	for (size_t i = 0; i < KVY_MAX_CHAIN; i++)
		request->blocks[i] = (struct wanted){.prefix = sample->blocks[0].prefix};
	link_seal(&link, request);
	assert_status(bare_status(&link), KVY_OK);
	rest(&link);
	eventually(allocated() < before + 64 * KIB);
	link_finish(&link);
}

/* Had the worker waited for any of them, it would have cut that one off to serve the next. */
Test(crowd, stalled_readers_cost_a_piece_each_and_hold_nobody_up)
{
	struct sample_chain *sample = sample_new(1, 1, 12 * MIB);
	struct sample_chain *blank = sample_blank(sample);
	const struct iovec run = {blank->blocks[0].data, blank->size};
	struct link links[READERS];
	struct block_head head;

	sample_put(w1->alice, sample);
	admit_all(links, READERS);
	size_t before = allocated();
	for (size_t i = 0; i < READERS; i++) {
		bare_request(&links[i], FRAME_GET, LONG_MS,
		             (struct wanted){sample->blocks[0].prefix, 0, 12 * MIB});
		assert_status(channel_receive_head(&links[i], blank->size, &head, &forever),
		              KVY_OK);
	}
	expect_service();
	cr_assert_lt(allocated(), before + READERS * 1280 * KIB);
	cr_assert_lt(unsent(), READERS * 1280 * KIB);
	assert_status(channel_receive_payload(
			      &links[0], &(struct payload){&run, .left = blank->size}, &forever),
	              KVY_OK);
	cr_assert(memcmp(run.iov_base, sample->blocks[0].data, blank->size) == 0);
	for (size_t i = 0; i < READERS; i++)
		link_finish(&links[i]);
}
