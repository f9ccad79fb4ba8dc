/*
 * A blocking TCP socket with a thread at its other end, and no more protocol than an offset. As in
 * kvyard, a writer computes the CRC32C, and whoever receives a block verifies it.
 */
#include "base/net.h"
#include "block/checksum.h"
#include "blocks.h"
#include "link/link.h"

#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <sys/param.h>
#include <unistd.h>

struct bare_request {
	size_t first, count, size;
	size_t put;
};

struct bare_socket {
	int client, server;
};

static uint8_t *kept;
static uint32_t checksums[KVY_MAX_CHAIN];

static void send_all(int fd, const void *data, size_t size, int flags)
{
	if (send(fd, data, size, flags) != (ssize_t)size)
		err(1, "cannot send");
}

static void receive_all(int fd, void *data, size_t size)
{
	if (recv(fd, data, size, MSG_WAITALL) != (ssize_t)size)
		err(1, "cannot receive");
}

static uint32_t receive_block(int fd, uint8_t *data, size_t size)
{
	uint32_t checksum = 0, expected;

	for (size_t at = 0; at < size;) {
		ssize_t piece = recv(fd, data + at, MIN(LINK_PIECE, size - at), 0);

		if (piece <= 0)
			err(1, "cannot receive");
		checksum = checksum_extend(checksum, data + at, (size_t)piece);
		at += (size_t)piece;
	}
	receive_all(fd, &expected, sizeof(expected));
	if (checksum != expected)
		errx(1, "the bare socket damaged a block");
	return checksum;
}

/* Sends a block's last bytes and its checksum with one call. */
static void send_end(int fd, void *data, size_t size, uint32_t checksum)
{
	const struct iovec runs[] = {{data, size}, {&checksum, sizeof(checksum)}};

	if (writev(fd, runs, 2) != (ssize_t)(size + sizeof(checksum)))
		err(1, "cannot send");
}

static void *serve(void *context)
{
	int fd = ((const struct bare_socket *)context)->server;

	for (struct bare_request order; recv(fd, &order, sizeof(order), MSG_WAITALL) > 0;) {
		for (size_t i = order.first; i < order.first + order.count; i++)
			if (order.put)
				checksums[i] = receive_block(fd, kept + i * order.size, order.size);
			else
				send_end(fd, kept + i * order.size, order.size, checksums[i]);
		if (order.put)
			send_all(fd, "", 1, 0);
	}
	return NULL;
}

static void *bare_open(UNUSED const char *url, UNUSED const char *secret, UNUSED const char *ca,
                       size_t size)
{
	struct bare_socket *bare = xmalloc(sizeof(*bare));
	struct sockaddr_in address;
	struct error error;
	pthread_t thread;
	int listener = net_listen_tcp("127.0.0.1:0", &error);

	if (listener < 0)
		errx(1, "%s", error.message);
	if (!kept)
		kept = warm_memory(size);
	getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof(address)});
	bare->client = socket(AF_INET, SOCK_STREAM, 0);
	setsockopt(bare->client, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	if (connect(bare->client, (struct sockaddr *)&address, sizeof(address)) != 0 ||
	    (bare->server = accept(listener, NULL, NULL)) < 0 ||
	    pthread_create(&thread, NULL, serve, bare) != 0)
		err(1, "cannot connect");
	pthread_detach(thread);
	close(listener);
	return bare;
}

static int place_order(const struct bare_socket *bare, const kvy_block *blocks, size_t count,
                       bool put)
{
	const struct bare_request order = {block_number(blocks), count, blocks->size, put};

	send_all(bare->client, &order, sizeof(order), put ? MSG_MORE : 0);
	return bare->client;
}

static void bare_put(void *bare, kvy_block *blocks, size_t count)
{
	int fd = place_order(bare, blocks, count, true);

	for (const kvy_block *block = blocks; block < blocks + count; block++) {
		uint8_t *at = block->data;
		size_t left = block->size;
		uint32_t checksum = 0;

		for (; left > LINK_PIECE; at += LINK_PIECE, left -= LINK_PIECE) {
			checksum = checksum_extend(checksum, at, LINK_PIECE);
			send_all(fd, at, LINK_PIECE, 0);
		}
		send_end(fd, at, left, checksum_extend(checksum, at, left));
	}
	receive_all(fd, &(char){0}, 1);
}

static void bare_get(void *bare, kvy_block *blocks, size_t count)
{
	int fd = place_order(bare, blocks, count, false);

	for (size_t i = 0; i < count; i++)
		receive_block(fd, blocks[i].data, blocks[i].size);
}

const struct contender bare_contender = {bare_open, bare_put, .get = bare_get};
