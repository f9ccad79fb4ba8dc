/*
 * The way to a holder through a frontend. A transfer dials `address` as it would any worker, and
 * the relay hook carries its connection over NATS. For the control loop.
 */
#pragma once

#include "link/address.h"
#include "worker/blocks/service.h"

/* Zero while it is closed. */
struct relay_dialer {
	struct address address;
	struct event *dialed;
	const struct block_hooks *hooks;
	Kvy__Relay request;
};

/* What it is given must last until it is closed. False when no socket is left. */
bool relay_dialer_open(struct relay_dialer *dialer, struct loop *loop,
                       const struct block_hooks *hooks, char *node, ProtobufCBinaryData tenant_id);
/* Safe on a closed one. Connections that it has made go on. */
void relay_dialer_close(struct relay_dialer *dialer);
