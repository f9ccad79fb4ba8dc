#include "relay.h"
#include "base/net.h"
#include "rig.h"

#include <arpa/inet.h>
#include <poll.h>
#include <string.h>
#include <sys/param.h>

/* Even sides face a client, and the odd one after each faces the worker. */
struct sides {
	struct pollfd watches[2 * RELAY_CONNECTIONS + 1];
	size_t passed[2 * RELAY_CONNECTIONS];
};

static void hang_up(struct sides *sides, size_t side)
{
	for (size_t i = side & ~1U; i <= (side | 1); i++) {
		if (sides->watches[i].fd >= 0)
			close(sides->watches[i].fd);
		sides->watches[i].fd = -1;
	}
}

static void admit(struct relay *relay, struct sides *sides)
{
	const struct sockaddr_in worker = {
		.sin_family = AF_INET,
		.sin_port = htons((uint16_t)strtol(strrchr(relay->target, ':') + 1, NULL, 10)),
		.sin_addr = {htonl(INADDR_LOOPBACK)}};
	size_t side = 2 * (size_t)relay->connections++;

	cr_assert(relay->connections <= RELAY_CONNECTIONS);
	sides->watches[side].fd = accept(relay->listener, NULL, NULL);
	sides->watches[side + 1].fd = socket(AF_INET, SOCK_STREAM, 0);
	if (connect(sides->watches[side + 1].fd, (const struct sockaddr *)&worker, sizeof(worker)))
		hang_up(sides, side);
}

static bool strikes(const struct relay *relay, const struct sides *sides, size_t side)
{
	const struct fault *fault = &relay->fault;

	return fault->kind != FAULT_NONE && fault->to_worker == !(side & 1) &&
	       sides->passed[side] <= fault->offset;
}

static void pass(struct relay *relay, struct sides *sides, size_t side)
{
	uint8_t bytes[65536];
	size_t room = sizeof(bytes);
	bool due = strikes(relay, sides, side) && sides->passed[side] == relay->fault.offset;

	if (strikes(relay, sides, side) && !due)
		room = MIN(room, relay->fault.offset - sides->passed[side]);
	if (due)
		relay->struck = true;
	if (due && relay->fault.kind == FAULT_STALL) {
		usleep(1000);
		return;
	}
	ssize_t size = recv(sides->watches[side].fd, bytes, room, 0);
	if (size <= 0 || (due && relay->fault.kind == FAULT_CUT)) {
		hang_up(sides, side);
		return;
	}
	bytes[0] ^= due;
	sides->passed[side] += (size_t)size;
	*(side & 1 ? &relay->from_worker : &relay->to_worker) += (size_t)size;
	send(sides->watches[side ^ 1].fd, bytes, (size_t)size, MSG_NOSIGNAL);
}

static void *run(void *context)
{
	struct relay *relay = context;
	struct sides sides = {0};
	const size_t count = COUNT_OF(sides.passed);

	for (size_t i = 0; i <= count; i++)
		sides.watches[i] = (struct pollfd){i < count ? -1 : relay->listener, POLLIN, 0};
	while (!relay->stopping) {
		poll(sides.watches, count + 1, 10);
		for (size_t side = 0; side < count; side++)
			if (sides.watches[side].revents && sides.watches[side].fd >= 0)
				pass(relay, &sides, side);
		if (sides.watches[count].revents)
			admit(relay, &sides);
	}
	for (size_t side = 0; side < count; side++)
		hang_up(&sides, side);
	return NULL;
}

struct relay *relay_start(const char *target, struct fault fault)
{
	struct relay *relay = xcalloc(1, sizeof(*relay));
	struct error error;

	relay->target = target;
	relay->fault = fault;
	relay->listener = net_listen_tcp("127.0.0.1:0", &error);
	cr_assert(relay->listener >= 0, "%s", error.message);
	char *address = net_bound_address(relay->listener);
	relay->url = xformat("tcp://%s", address);
	free(address);
	cr_assert_eq(pthread_create(&relay->thread, NULL, run, relay), 0);
	return relay;
}

void relay_stop(struct relay *relay)
{
	relay->stopping = true;
	pthread_join(relay->thread, NULL);
	close(relay->listener);
	free(relay->url);
	free(relay);
}
