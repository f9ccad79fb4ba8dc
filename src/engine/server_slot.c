#include "engine/server_slot.h"
#include "engine/server_call.h"

#include <stdio.h>
#include <sys/param.h>
#include <unistd.h>

/* The server notices a hang-up only between batches, and one can take minutes on a CPU. */
#define IDLE_TIMEOUT (10 * MINUTE)
#define FIRST_POLL_MICROSECONDS 1000
#define LAST_POLL_MICROSECONDS 100000

bool slot_act(const char *socket, unsigned slot, const char *action, json_t *body)
{
	char path[64];
	struct refusal ignored;

	snprintf(path, sizeof(path), "/slots/%u?action=%s", slot, action);
	json_t *reply = server_ask(socket, path, body, &ignored);
	bool done = reply != NULL;
	json_decref(reply);
	return done;
}

bool slot_erase(const char *socket, unsigned slot)
{
	return slot_act(socket, slot, "erase", json_object());
}

static json_t *list_slots(const char *socket, kvy_time deadline)
{
	struct server_call *call = server_call_start(socket, "/slots", NULL, SERVER_MAX_REPLY);
	struct refusal ignored;
	json_t *slots = NULL;

	while (!slots && !server_call_has_ended(call) && clock_now() < deadline)
		slots = server_call_next(call, SECOND, &ignored);
	server_call_destroy(call);
	return slots;
}

bool slot_await_idle(const char *socket, unsigned slot)
{
	kvy_time deadline = clock_now() + IDLE_TIMEOUT;

	for (unsigned pause = FIRST_POLL_MICROSECONDS;;
	     pause = MIN(2 * pause, LAST_POLL_MICROSECONDS)) {
		json_t *slots = list_slots(socket, deadline);
		const json_t *state = json_object_get(json_array_get(slots, slot), "is_processing");
		bool busy = json_is_true(state), idle = json_is_false(state);

		json_decref(slots);
		if (!busy)
			return idle;
		usleep(pause);
	}
}

bool slot_reclaim(const char *socket, unsigned slot, struct refusal *refusal)
{
	return (slot_await_idle(socket, slot) && slot_erase(socket, slot)) ||
	       refuse(refusal, ENGINE_ERROR, "",
	              "llama-server does not erase an earlier request from its slot; retry "
	              "shortly");
}
