/* Keeps each worker's table current: the tenants that it may serve, and its certificate. */
#pragma once

#include "frontend/control/control.h"

struct config_push *config_push_create(void);
void config_push_destroy(struct config_push *push); /* once the bus has stopped */
void config_push_reconcile(struct control *control);
