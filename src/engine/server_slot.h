/* Actions on llama-server's slots. They block, and only a slot's leaseholder may call them. */
#pragma once

#include "engine/refusal.h"

#include <jansson.h>

/* Takes over the body. The slot must be idle: the server may never get to it on a busy one. */
bool slot_act(const char *socket, unsigned slot, const char *action, json_t *body);
/* Of an idle slot. Needs no hook. */
bool slot_erase(const char *socket, unsigned slot);

/* For after a call that was cut short, on which the server works until it notices. */
bool slot_await_idle(const char *socket, unsigned slot);
/* Makes up for an erase that failed. After a refusal the slot may still hold another's prompt. */
bool slot_reclaim(const char *socket, unsigned slot, struct refusal *refusal);
