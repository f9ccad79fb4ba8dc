/* Accepts the connections of a listening socket, on a loop. */
#pragma once

#include "loop/loop.h"

/* Takes over fd, which does not block. */
typedef void acceptor_handler(void *context, int fd);

/* Takes over the socket. While no descriptor is free it logs that, and connections wait. */
struct acceptor *acceptor_create(struct loop *loop, int socket, acceptor_handler *accepted,
                                 void *context);
/* Closes the socket. Safe on NULL. */
void acceptor_destroy(struct acceptor *acceptor);
