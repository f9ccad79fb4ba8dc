/* Sends each worker the table of the warm prefixes that it is to hold. */
#pragma once

#include "frontend/control/control.h"

struct warm_push *warm_push_create(void);
void warm_push_destroy(struct warm_push *push);
void warm_push_reconcile(struct control *control);
/* Whether the node's last report is about the records as they are now. */
bool warm_push_is_current(struct control *control, const struct node *node);
