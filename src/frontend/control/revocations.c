#include "frontend/control/revocations.h"
#include "base/log.h"
#include "base/words.h"
#include "bus/accounts.h"
#include "loop/pool.h"

#define RETRY_PERIOD SECOND
/* In case a slower frontend overwrote the list, or a server came back with an empty disk. */
#define REPEAT_PERIOD MINUTE

struct revocations {
	struct control *control;
	struct pool *thread;
	size_t pushed;   /* how many the last attempt had */
	size_t enforced; /* and the last that succeeded */
	bool pushing;
	kvy_time due; /* for the same ones again */
};

struct revocation_push {
	struct revocations *revocations;
	struct words users;
	bool done;
	struct error error;
};

struct revocations *revocations_create(struct control *control)
{
	struct revocations *revocations = xcalloc(1, sizeof(*revocations));

	revocations->control = control;
	revocations->thread = pool_create(control->loop, 1, 1);
	return revocations;
}

void revocations_destroy(struct revocations *revocations)
{
	pool_destroy(revocations->thread);
	free(revocations);
}

bool revocations_are_enforced(const struct revocations *revocations)
{
	return revocations->enforced >= revocations->control->cluster.revoked;
}

static void push(void *context)
{
	struct revocation_push *work = context;
	const struct join *join = work->revocations->control->join;

	work->done = accounts_revoke(join->nats_secret, &join->login, work->users.items,
	                             work->users.count, &work->error);
}

static void on_pushed(void *context)
{
	struct revocation_push *work = context;
	struct revocations *revocations = work->revocations;

	revocations->pushing = false;
	if (work->done)
		revocations->enforced = work->users.count;
	else
		log_warn("cannot tell NATS which nodes were removed: %s", work->error.message);
	revocations->pushed = work->users.count;
	revocations->due = clock_now() + (work->done ? REPEAT_PERIOD : RETRY_PERIOD);
	control_changed(revocations->control);
	words_finish(&work->users);
	free(work);
}

void revocations_reconcile(struct revocations *revocations)
{
	const struct cluster *cluster = &revocations->control->cluster;

	if (cluster->revoked == 0 || !revocations->control->join->nats_secret ||
	    revocations->pushing ||
	    (revocations->pushed == cluster->revoked && clock_now() < revocations->due) ||
	    !cluster->connected)
		return;
	struct revocation_push *work = xcalloc(1, sizeof(*work));
	work->revocations = revocations;
	RECORDS_EACH (record, cluster->records, RECORD_NODE) {
		const Kvy__Node *node = record->value;

		for (size_t i = 0; i < node->n_revoked; i++)
			words_add(&work->users, xstrdup(node->revoked[i]));
	}
	revocations->pushing = true;
	if (!pool_submit(revocations->thread, push, on_pushed, work))
		on_pushed(work);
}
