#include "worker/blocks/relay_dialer.h"
#include "link/channel.h"

#include <sys/socket.h>
#include <unistd.h>

static void on_dialed(int fd, UNUSED short what, void *context)
{
	const struct relay_dialer *dialer = context;
	int connection;

	if (dialer_receive(fd, &connection) == FLOW_DONE && connection >= 0)
		dialer->hooks->relay(dialer->hooks->context, &dialer->request, connection);
}

bool relay_dialer_open(struct relay_dialer *dialer, struct loop *loop,
                       const struct block_hooks *hooks, char *node, ProtobufCBinaryData tenant_id)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0)
		return false;
	*dialer = (struct relay_dialer){
		.address = {.kind = ADDRESS_DIALER, .dialer = pair[0], .tunnelled = true},
		.dialed = event_new(loop_base(loop), pair[1], EV_READ | EV_PERSIST, on_dialed,
	                            dialer),
		.hooks = hooks,
		.request = KVY__RELAY__INIT,
	};
	dialer->request.node = node;
	dialer->request.tenant_id = tenant_id;
	event_add(dialer->dialed, NULL);
	return true;
}

void relay_dialer_close(struct relay_dialer *dialer)
{
	if (!dialer->dialed)
		return;
	int fd = event_get_fd(dialer->dialed);
	event_free(dialer->dialed);
	close(fd);
	close(dialer->address.dialer);
	*dialer = (struct relay_dialer){0};
}
