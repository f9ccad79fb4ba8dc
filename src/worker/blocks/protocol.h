/* Another protocol than the direct link's, served on the same data loops, keys and store. */
#pragma once

#include <stdbool.h>

struct block_connection;

struct protocol {
	/* These five run on a connection's data loop. The first sets its step and its session. */
	void (*open)(struct protocol *protocol, struct block_connection *connection);
	/*
	 * It waits for room in the socket: to send what it has queued, or else for its next turn.
	 */
	void (*blocked)(struct block_connection *connection, bool sending);
	/* Stops watching the socket, whose number another thread may soon be given. */
	void (*unwatch)(struct block_connection *connection);
	bool (*has_pin)(const struct block_connection *connection);
	void (*close)(struct block_connection *connection);
	/* On the control loop, after the last connection and before the store ends. */
	void (*destroy)(struct protocol *protocol);

	struct tls *tls; /* NULL for plaintext */
};
