/*
 * Usage: bench-pull HOLDER_URL PULLER_URL ROUNDS. Each round prints two times in seconds: a lookup
 * that pulls a new chain from the holder, and a bare TCP transfer of as many bytes.
 */
#include "base/clock.h"
#include "base/digest.h"
#include "base/memory.h"
#include "base/net.h"

#include <err.h>
#include <kvyard/kvyard.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* 2,048 tokens of SmolLM2-135M. */
#define BLOCKS 32
#define BLOCK_SIZE ((size_t)64 * 23040)
#define TOTAL (BLOCKS * BLOCK_SIZE)
/* For the directory to hear of a put. */
#define PAUSE_US 100000

struct bare_pull {
	int sender, receiver;
	uint8_t *from, *to;
};

/* The bare transfer gets its best case: huge pages that are already there. */
static uint8_t *warm_buffer(void)
{
	uint8_t *buffer = aligned_alloc(2 * MIB, 64 * MIB);

	if (!buffer)
		err(1, "cannot allocate");
	madvise(buffer, 64 * MIB, MADV_HUGEPAGE);
	random_fill(buffer, TOTAL);
	return buffer;
}

static void *send_on_request(void *context)
{
	const struct bare_pull *bare = context;

	for (char request; read(bare->sender, &request, 1) == 1;)
		if (send(bare->sender, bare->from, TOTAL, 0) != TOTAL)
			err(1, "cannot send");
	return NULL;
}

static void bare_connect(struct bare_pull *bare)
{
	struct sockaddr_in address;
	socklen_t size = sizeof(address);
	struct error error;
	pthread_t thread;
	int listener = net_listen_tcp("127.0.0.1:0", &error);

	if (listener < 0)
		errx(1, "%s", error.message);
	getsockname(listener, (struct sockaddr *)&address, &size);
	bare->receiver = socket(AF_INET, SOCK_STREAM, 0);
	setsockopt(bare->receiver, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	if (connect(bare->receiver, (struct sockaddr *)&address, size) != 0 ||
	    (bare->sender = accept(listener, NULL, NULL)) < 0 ||
	    pthread_create(&thread, NULL, send_on_request, bare) != 0)
		err(1, "cannot connect");
	pthread_detach(thread);
	close(listener);
}

static kvy_duration time_bare(const struct bare_pull *bare)
{
	kvy_time start = clock_now();

	if (write(bare->receiver, "", 1) != 1 ||
	    recv(bare->receiver, bare->to, TOTAL, MSG_WAITALL) != TOTAL)
		err(1, "cannot receive");
	return clock_now() - start;
}

static void require(kvy_status status, const char *what)
{
	if (status != KVY_OK)
		errx(1, "%s: %s", what, kvy_status_name(status));
}

static kvy_duration time_pull(kvy_client *holder, kvy_client *puller, const struct bare_pull *bare)
{
	const kvy_identity id = {.model = "bench"};
	const kvy_call call = {.timeout_ms = 60000};
	kvy_block chain[BLOCKS];

	for (size_t i = 0; i < BLOCKS; i++) {
		uint32_t token = (uint32_t)random_u64();

		chain[i] =
			(kvy_block){kvy_prefix_extend(i ? &chain[i - 1].prefix : NULL, &token, 1),
		                    0, bare->from + i * BLOCK_SIZE, BLOCK_SIZE};
	}
	require(kvy_put(holder, &call, &id, NULL, chain, BLOCKS, 0, NULL), "put");
	usleep(PAUSE_US);

	kvy_time start = clock_now();
	require(kvy_lookup(puller, &call, &id, chain, BLOCKS, NULL), "lookup");
	kvy_duration taken = clock_now() - start;

	memset(bare->to, 0, TOTAL);
	for (size_t i = 0; i < BLOCKS; i++)
		chain[i].data = bare->to + i * BLOCK_SIZE;
	require(kvy_get(puller, &call, &id, chain, BLOCKS, NULL), "get");
	if (memcmp(bare->from, bare->to, TOTAL) != 0)
		errx(1, "the pulled bytes differ");
	return taken;
}

int main(int argc, char **argv)
{
	static struct bare_pull bare;
	kvy_client *holder, *puller;

	if (argc != 4)
		errx(2, "usage: bench-pull HOLDER_URL PULLER_URL ROUNDS");
	require(kvy_open(argv[1], getenv("KVYARD_API_KEY"), &holder), argv[1]);
	require(kvy_open(argv[2], getenv("KVYARD_API_KEY"), &puller), argv[2]);
	bare.from = warm_buffer();
	bare.to = warm_buffer();
	bare_connect(&bare);
	time_bare(&bare);
	for (long round = strtol(argv[3], NULL, 10); round > 0; round--) {
		kvy_duration pull = time_pull(holder, puller, &bare);

		usleep(PAUSE_US);
		printf("%f %f\n", (double)pull / SECOND, (double)time_bare(&bare) / SECOND);
	}
	kvy_close(holder);
	kvy_close(puller);
	return 0;
}
