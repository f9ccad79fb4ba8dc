/* Where connections come in, on the control loop: listening sockets and engines' dialers. */
#pragma once

#include "loop/loop.h"

#include <stdbool.h>

/* Takes over fd. */
typedef void door_arrival(void *context, int fd, bool from_engine);

struct doors *doors_create(struct loop *control, door_arrival *arrived, void *context);
/* Closes them all. Safe on NULL. */
void doors_destroy(struct doors *doors);
/* Each takes over fd. A dialer is closed when its other end is. */
void doors_add_listener(struct doors *doors, int fd);
void doors_add_dialer(struct doors *doors, int fd);
