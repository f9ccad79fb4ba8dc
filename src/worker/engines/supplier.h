/* Fetches a checkpoint over NATS, from the frontend that gave the latest order. */
#pragma once

#include "bus/bus.h"
#include "checkpoint/staging.h"

struct supplier {
	struct bus *bus;
	const char *model;
	char frontend[MEMBER_NAME_SIZE];
};

struct chunk_supplier supplier_interface(struct supplier *supplier);
