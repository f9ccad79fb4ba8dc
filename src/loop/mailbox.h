/* Hands tasks from any thread to a loop, in order. Each poster bounds what it has in the box. */
#pragma once

#include "loop/loop.h"

struct mailbox *mailbox_create(struct loop *loop);
/* Runs the tasks that are left, so that they can free what they own. Safe on NULL. */
void mailbox_destroy(struct mailbox *mailbox);
void mailbox_post(struct mailbox *mailbox, loop_task *task, void *context);
