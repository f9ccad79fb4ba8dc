/* Where connections come in, on the control loop: listening sockets and engines' dialers. */
#pragma once

#include "loop/acceptor.h"

struct block_listeners *listeners_create(struct loop *control, void *context);
/* Closes them all. Safe on NULL. */
void listeners_destroy(struct block_listeners *listeners);
/* Each takes over fd. A dialer is closed when its other end is. */
void listeners_add_socket(struct block_listeners *listeners, int fd, acceptor_handler *accepted);
void listeners_add_dialer(struct block_listeners *listeners, int fd, acceptor_handler *accepted);
