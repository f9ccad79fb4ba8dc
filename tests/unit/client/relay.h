/*
 * A relay in front of one of the rig's workers, on the same kind of link as its target, which can
 * damage one direction of its traffic.
 */
#pragma once

#include <kvyard/kvyard.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#define RELAY_CONNECTIONS 32

struct relay_fault {
	enum {
		FAULT_NONE,
		FAULT_FLIP,  /* the byte at the offset */
		FAULT_CUT,   /* closes the connection there */
		FAULT_STALL, /* passes nothing more */
	} kind;
	bool to_worker;
	size_t offset;
};

struct faulty_relay {
	char *url;
	atomic_int connections;
	atomic_size_t to_worker, from_worker; /* bytes */
	atomic_bool struck;

	const char *target;
	struct relay_fault fault;
	int listener;
	kvy_cancel *stopping;
	pthread_t thread;
};

struct faulty_relay *relay_start(const char *target, struct relay_fault fault);
void relay_stop(struct faulty_relay *relay);
