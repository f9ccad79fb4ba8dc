/* What the engine runner needs of its worker. */
#pragma once

#include "bus/stream.h"
#include "worker/blocks/service.h"

struct replica_host {
	struct loop *loop;
	struct bus *bus;
	struct block_service *blocks;
	struct supply *supply;
	const struct settings *settings;
	const char *node;
	loop_task *changed;  /* a replica is in another phase */
	loop_task *answered; /* a piece of a reply is about to be sent */
	void *context;
};
