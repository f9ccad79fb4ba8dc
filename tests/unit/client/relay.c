#include "relay.h"
#include "base/net.h"
#include "rig.h"

#include <poll.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#define TURN_MS 10

/* Side 0 faces a client, and side 1 the worker. */
struct passage {
	struct faulty_relay *relay;
	struct link sides[2];
	size_t passed[2];
	struct link_timeout timeout;
};

static bool strikes(const struct passage *passage, size_t side)
{
	const struct relay_fault *fault = &passage->relay->fault;

	return fault->kind != FAULT_NONE && fault->to_worker == !side &&
	       passage->passed[side] <= fault->offset;
}

static bool is_due(struct passage *passage, size_t side)
{
	return strikes(passage, side) && passage->passed[side] == passage->relay->fault.offset;
}

/* FLOW_DONE once that side is stalled. */
static enum flow pass(struct passage *passage, size_t side)
{
	struct faulty_relay *relay = passage->relay;
	uint8_t bytes[65536];
	struct iovec room = {bytes, sizeof(bytes)};
	bool due = is_due(passage, side);
	size_t size;

	if (due && relay->fault.kind == FAULT_STALL) {
		relay->struck = true;
		return FLOW_DONE;
	}
	if (strikes(passage, side) && !due)
		room.iov_len = MIN(room.iov_len, relay->fault.offset - passage->passed[side]);
	enum flow flow = transport_receive(&passage->sides[side].transport, &room, 1, &size);
	if (flow != FLOW_DONE)
		return flow;
	if (due)
		relay->struck = true;
	if (due && relay->fault.kind == FAULT_CUT)
		return FLOW_BROKEN;
	bytes[0] ^= due;
	passage->passed[side] += size;
	*(side ? &relay->from_worker : &relay->to_worker) += size;
	return channel_send(&passage->sides[!side], bytes, size, &passage->timeout) == KVY_OK
	               ? FLOW_MORE
	               : FLOW_BROKEN;
}

/* Each side has its own TLS or shared memory, so that a fault meets the same byte on all. */
static bool greet(struct passage *passage)
{
	struct link *client = &passage->sides[0];
	struct address worker = rig_address(passage->relay->target);
	struct hello hello;
	kvy_status status;

	if (worker.kind == ADDRESS_TLS)
		cr_assert(transport_encrypt(&client->transport, tls_accept(rig.member)));
	while (channel_again(client, link_receive_hello(client, &hello), &passage->timeout,
	                     &status))
		continue;
	if (status != KVY_OK ||
	    channel_open(&passage->sides[1], &worker, &passage->timeout, NULL) != KVY_OK)
		return false;
	if (is_due(passage, 1))
		return true;
	passage->passed[0] = passage->passed[1] = sizeof(hello);
	if (!link_offer_ring(client, &hello))
		link_queue_hello(client, 0);
	return channel_send(client, NULL, 0, &passage->timeout) == KVY_OK;
}

static void *carry(void *context)
{
	struct passage *passage = context;

	for (bool open = greet(passage); open && timeout_check(&passage->timeout) == KVY_OK;) {
		struct pollfd watches[2];
		bool moved = false;

		for (size_t side = 0; side < 2 && open; side++) {
			enum flow flow = pass(passage, side);

			watches[side] = (struct pollfd){
				flow == FLOW_DONE ? -1 : passage->sides[side].transport.fd, POLLIN,
				0};
			moved |= flow == FLOW_MORE;
			open = flow != FLOW_BROKEN;
		}
		if (open && !moved)
			poll(watches, 2, TURN_MS);
	}
	link_finish(&passage->sides[0]);
	link_finish(&passage->sides[1]);
	free(passage);
	return NULL;
}

static void *run(void *context)
{
	struct faulty_relay *relay = context;
	const struct link_timeout timeout = {INT64_MAX, .cancel = relay->stopping};
	pthread_t threads[RELAY_CONNECTIONS] = {0};

	while (timeout_check(&timeout) == KVY_OK) {
		if (poll(&(struct pollfd){relay->listener, POLLIN, 0}, 1, TURN_MS) <= 0)
			continue;
		struct passage *passage = xmalloc(sizeof(*passage));

		*passage = (struct passage){relay, .timeout = timeout};
		link_init(&passage->sides[0], accept4(relay->listener, NULL, NULL, SOCK_NONBLOCK));
		link_init(&passage->sides[1], -1);
		cr_assert(relay->connections < RELAY_CONNECTIONS);
		cr_assert_eq(pthread_create(&threads[relay->connections++], NULL, carry, passage),
		             0);
	}
	for (int i = 0; i < relay->connections; i++)
		pthread_join(threads[i], NULL);
	return NULL;
}

static void listen_like(struct faulty_relay *relay, const char *target)
{
	struct error error;

	if (rig_address(target).kind == ADDRESS_UNIX) {
		relay->url = xformat("%s.%p", target, (void *)relay);
		relay->listener = net_listen_unix(relay->url + strlen("unix://"), &error);
	} else {
		relay->listener = net_listen_tcp("127.0.0.1:0", &error);
		char *address = net_bound_address(relay->listener);
		relay->url = xformat("%.3s://%s", target, address);
		free(address);
	}
	cr_assert(relay->listener >= 0, "%s", error.message);
}

struct faulty_relay *relay_start(const char *target, struct relay_fault fault)
{
	struct faulty_relay *relay = xcalloc(1, sizeof(*relay));

	relay->target = target;
	relay->fault = fault;
	relay->stopping = kvy_cancel_create();
	listen_like(relay, target);
	cr_assert_eq(pthread_create(&relay->thread, NULL, run, relay), 0);
	return relay;
}

void relay_stop(struct faulty_relay *relay)
{
	kvy_cancel_trigger(relay->stopping);
	pthread_join(relay->thread, NULL);
	kvy_cancel_destroy(relay->stopping);
	close(relay->listener);
	free(relay->url);
	free(relay);
}
