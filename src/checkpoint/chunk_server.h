/* Sends chunks over the direct link to whoever shows a ticket for them. On a loop. */
#pragma once

#include "checkpoint/disk.h"
#include "link/link.h"
#include "loop/loop.h"

struct tls;

/* A chunk client that has waited this long for a chunk that is coming is sent elsewhere. */
#define CHUNK_SERVER_WAIT (2 * SECOND)

/* What a chunk server has. */
struct chunk_finder {
	/* The ticket is genuine. Fills in *extent only for PRESENCE_HERE. */
	enum presence (*find)(void *context, const struct chunk_ticket *ticket,
	                      struct extent *extent);
	void *context;
};

/* The process must ignore SIGPIPE. */
struct chunk_server *chunk_server_create(struct loop *loop, const struct chunk_finder *finder);
void chunk_server_destroy(struct chunk_server *chunk_server); /* safe on NULL */
/* Takes over a listening socket. At most once. With tls, it serves only members. */
void chunk_server_listen(struct chunk_server *chunk_server, int fd, struct tls *tls);
/* Takes over a link whose hellos have been exchanged. */
void chunk_server_adopt(struct chunk_server *chunk_server, struct link *link);

/* Random. Whoever has it can make the tickets that this chunk server honours. */
const struct digest *chunk_server_key(const struct chunk_server *chunk_server);
void ticket_sign(struct chunk_ticket *ticket, const struct digest *key);
