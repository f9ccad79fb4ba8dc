/*
 * A Redis client that does the least it can. Values go straight between the socket and their
 * place, where hiredis would copy them twice; it takes no checksum; and its TLS is kvyard's own.
 */
#include "base/file.h"
#include "base/tls.h"
#include "blocks.h"
#include "link/address.h"
#include "link/channel.h"

#include <err.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>
#include <sys/un.h>

#define COMMAND_SIZE 96
#define READ_AHEAD 4096
#define MAX_RUNS 1024

struct redis {
	struct link link;
	char input[READ_AHEAD];
	size_t start, end;
};

static void await(struct redis *redis, enum flow flow)
{
	static const struct link_timeout timeout = {INT64_MAX, .stall = MINUTE};
	kvy_status status;

	channel_again(&redis->link, flow, &timeout, &status);
	if (status != KVY_OK)
		errx(1, "Redis: %s", kvy_status_name(status));
}

static void send_runs(struct redis *redis, struct iovec *runs, size_t count)
{
	while (count) {
		size_t moved;

		await(redis,
		      transport_send(&redis->link.transport, runs, MIN(count, MAX_RUNS), &moved));
		for (; count && moved >= runs->iov_len; count--)
			moved -= runs++->iov_len;
		if (count)
			*runs = (struct iovec){(char *)runs->iov_base + moved,
			                       runs->iov_len - moved};
	}
}

/* Reads towards size bytes of data, and what follows them into the buffer. Returns the former. */
static size_t receive(struct redis *redis, void *data, size_t size)
{
	size_t moved;

	memmove(redis->input, redis->input + redis->start, redis->end - redis->start);
	redis->end -= redis->start;
	redis->start = 0;
	struct iovec runs[] = {{data, size}, {redis->input + redis->end, READ_AHEAD - redis->end}};
	await(redis, transport_receive(&redis->link.transport, runs, 2, &moved));
	redis->end += moved - MIN(moved, size);
	return MIN(moved, size);
}

static void expect(struct redis *redis, const char *text)
{
	for (size_t length = strlen(text);; receive(redis, NULL, 0)) {
		size_t held = redis->end - redis->start;

		if (memcmp(redis->input + redis->start, text, MIN(held, length)) != 0)
			errx(1, "Redis answered %.*s", (int)MIN(held, 80),
			     redis->input + redis->start);
		if (held >= length) {
			redis->start += length;
			return;
		}
	}
}

static int connect_to(const struct address *address)
{
	struct sockaddr_un local = {.sun_family = AF_UNIX};
	struct addrinfo unix_socket = {.ai_family = AF_UNIX,
	                               .ai_addr = (struct sockaddr *)&local,
	                               .ai_addrlen = sizeof(local)};
	struct addrinfo *found = &unix_socket;

	memccpy(local.sun_path, address->place, '\0', sizeof(local.sun_path) - 1);
	if (address->kind != ADDRESS_UNIX &&
	    getaddrinfo(address->place, address->port, NULL, &found))
		errx(1, "cannot resolve %s", address->place);
	int fd = socket(found->ai_family, SOCK_STREAM, 0);
	if (fd < 0 || connect(fd, found->ai_addr, found->ai_addrlen) != 0)
		err(1, "cannot connect to Redis");
	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	if (found != &unix_socket)
		freeaddrinfo(found);
	return fd;
}

static void start_tls(struct redis *redis, const char *host, const char *ca)
{
	struct error error;
	char *pem = file_read(ca, MIB, NULL, &error);
	struct tls *tls = pem ? tls_create(&(struct tls_identity){.authority = pem}, &error) : NULL;

	if (!tls)
		errx(1, "%s", error.message);
	if (!transport_encrypt(&redis->link.transport, tls_dial(tls, host, NULL)))
		errx(1, "cannot start TLS");
	tls_destroy(tls);
	free(pem);
}

static void *redis_open(const char *url, const char *password, const char *ca, UNUSED size_t size)
{
	struct redis *redis = xcalloc(1, sizeof(*redis));
	char *login = xformat("AUTH %s\r\n", password);
	struct address address;

	if (!address_parse(url, strlen(url), &address))
		errx(1, "%s is not a URL", url);
	link_init(&redis->link, connect_to(&address));
	if (address.kind == ADDRESS_TLS)
		start_tls(redis, address.place, ca);
	send_runs(redis, &(struct iovec){login, strlen(login)}, 1);
	expect(redis, "+OK\r\n");
	free(login);
	return redis;
}

/* start is the command up to its key, which is the block's prefix. */
static char *write_command(char *at, const char *start, const kvy_block *block)
{
	return mempcpy(mempcpy(stpcpy(at, start), &block->prefix, sizeof(block->prefix)), "\r\n",
	               2);
}

static void ask_each(struct redis *redis, const char *start, const kvy_block *blocks, size_t count)
{
	char *commands = xmalloc(count * COMMAND_SIZE);
	char *end = commands;

	for (size_t i = 0; i < count; i++)
		end = write_command(end, start, &blocks[i]);
	send_runs(redis, &(struct iovec){commands, (size_t)(end - commands)}, 1);
	free(commands);
}

static void redis_put(void *redis, kvy_block *blocks, size_t count)
{
	struct iovec *runs = xcalloc(3 * count, sizeof(*runs));
	char *commands = xmalloc(count * COMMAND_SIZE);

	for (size_t i = 0; i < count; i++) {
		char *start = commands + i * COMMAND_SIZE;
		char *end = write_command(start, "*3\r\n$3\r\nSET\r\n$32\r\n", &blocks[i]);

		end += sprintf(end, "$%zu\r\n", blocks[i].size);
		runs[3 * i] = (struct iovec){start, (size_t)(end - start)};
		runs[3 * i + 1] = (struct iovec){blocks[i].data, blocks[i].size};
		runs[3 * i + 2] = (struct iovec){"\r\n", 2};
	}
	send_runs(redis, runs, 3 * count);
	for (size_t i = 0; i < count; i++)
		expect(redis, "+OK\r\n");
	free(commands);
	free(runs);
}

static void redis_get(void *connection, kvy_block *blocks, size_t count)
{
	struct redis *redis = connection;
	char heading[32];

	ask_each(redis, "*2\r\n$3\r\nGET\r\n$32\r\n", blocks, count);
	snprintf(heading, sizeof(heading), "$%zu\r\n", blocks->size);
	for (const kvy_block *block = blocks; block < blocks + count; block++) {
		expect(redis, heading);
		size_t have = MIN(block->size, redis->end - redis->start);

		memcpy(block->data, redis->input + redis->start, have);
		redis->start += have;
		while (have < block->size)
			have += receive(redis, (char *)block->data + have, block->size - have);
		expect(redis, "\r\n");
	}
}

static void redis_look_up(void *redis, kvy_block *blocks, size_t count)
{
	ask_each(redis, "*2\r\n$6\r\nEXISTS\r\n$32\r\n", blocks, count);
	while (count--)
		expect(redis, ":1\r\n");
}

/* Another entrant on the same server may have been first, so any count will do. */
static void redis_drop(void *connection, kvy_block *blocks, size_t count)
{
	struct redis *redis = connection;

	ask_each(redis, "*2\r\n$3\r\nDEL\r\n$32\r\n", blocks, count);
	for (size_t left = count * strlen(":1\r\n"); left; left--, redis->start++)
		while (redis->start == redis->end)
			receive(redis, NULL, 0);
}

const struct contender redis_contender = {redis_open, redis_put, redis_get, redis_look_up,
                                          redis_drop};
