/* A TCP receiver in the middle of a payload is woken for batches of bytes, and misses none. */
#include "base/net.h"
#include "link/channel.h"

#include <criterion/criterion.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define SIZE 100000
#define FEW 1000
#define LONG_MS 60000

static struct link receiver;
static int sender;
static uint8_t bytes[SIZE];
static const struct iovec run = {bytes, SIZE};
static struct payload payload = {.runs = &run, .left = SIZE};

static void connect_both(void)
{
	struct sockaddr_storage address;
	socklen_t size = sizeof(address);
	struct error error;
	int listener = net_listen_tcp("127.0.0.1:0", &error);

	cr_assert_eq(getsockname(listener, (struct sockaddr *)&address, &size), 0);
	sender = socket(AF_INET, SOCK_STREAM, 0);
	cr_assert_eq(connect(sender, (struct sockaddr *)&address, size), 0);
	cr_assert_eq(poll(&(struct pollfd){listener, POLLIN, 0}, 1, LONG_MS), 1);
	link_init(&receiver, accept(listener, NULL, NULL));
	close(listener);
	cr_assert_eq(link_receive_payload(&receiver, &payload), FLOW_WANT_READ);
}

static void close_both(void)
{
	link_finish(&receiver);
	close(sender);
}

TestSuite(batch, .init = connect_both, .fini = close_both, .timeout = 120);

static void send_some(size_t size)
{
	static const uint8_t zeros[SIZE];

	cr_assert_eq(write(sender, zeros, size), (ssize_t)size);
}

static int unread(void)
{
	int count = -1;

	ioctl(receiver.transport.fd, FIONREAD, &count);
	return count;
}

static bool is_readable(int milliseconds)
{
	return poll(&(struct pollfd){receiver.transport.fd, POLLIN, 0}, 1, milliseconds) == 1;
}

static void send_a_few(void)
{
	send_some(FEW);
	while (unread() < FEW)
		usleep(1000);
}

Test(batch, a_few_bytes_wake_nobody_until_the_payload_has_ended)
{
	send_a_few();
	cr_assert(!is_readable(0));
	send_some(SIZE - FEW);
	cr_assert(is_readable(LONG_MS));
	while (link_receive_payload(&receiver, &payload) != FLOW_DONE)
		continue;
	send_some(1);
	cr_assert(is_readable(LONG_MS));
}

Test(batch, a_slow_link_shows_its_progress)
{
	const struct link_timeout patient = {.deadline = INT64_MAX, .stall = MINUTE};
	kvy_status status;

	send_a_few();
	channel_again(&receiver, FLOW_WANT_READ, &patient, &status);
	cr_assert_eq(status, KVY_OK);
	cr_assert_eq(link_receive_payload(&receiver, &payload), FLOW_MORE);
	cr_assert_eq(payload.left, SIZE - FEW);
}

Test(batch, the_end_of_the_connection_is_seen_at_once)
{
	shutdown(sender, SHUT_WR);
	cr_assert(is_readable(LONG_MS));
	cr_assert_eq(link_receive_payload(&receiver, &payload), FLOW_BROKEN);
}
