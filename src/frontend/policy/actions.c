#include "frontend/policy/actions.h"
#include "base/message.h"

static void add(struct actions *actions, struct action action)
{
	actions->items = xreallocarray(actions->items, actions->count + 1, sizeof(action));
	actions->items[actions->count++] = action;
}

void actions_start_job(struct actions *actions, const struct node *node, const char *model,
                       Kvy__Job__Goal goal, char *reason)
{
	add(actions, (struct action){ACTION_START_JOB, node, model, goal, .reason = reason});
}

void actions_record_crash(struct actions *actions, const struct node *node,
                          const Kvy__Replica *replica)
{
	add(actions,
	    (struct action){ACTION_RECORD_CRASH, node, replica->model, .replica = replica});
}

void actions_write_model(struct actions *actions, const Kvy__Model *model, char *reason)
{
	add(actions,
	    (struct action){ACTION_WRITE_MODEL, .record = message_clone(model), .reason = reason});
}

void actions_finish(struct actions *actions)
{
	for (size_t i = 0; i < actions->count; i++) {
		message_free(actions->items[i].record);
		free(actions->items[i].reason);
	}
	free(actions->items);
	*actions = (struct actions){0};
}
