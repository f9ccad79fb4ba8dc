#include "frontend/control/revocations.h"
#include "base/log.h"
#include "base/words.h"
#include "bus/accounts.h"
#include "loop/pool.h"

#include <sys/param.h>

#define RETRY_PERIOD SECOND
/* In case a slower frontend overwrote the list, or a server came back with an empty disk. */
#define REPEAT_PERIOD MINUTE
#define MAX_ERASING 16 /* at a time, since the admin's writes wait behind them */

struct revocations {
	struct control *control;
	struct pool *thread;
	uint64_t pushed;   /* how many the last attempt had */
	uint64_t enforced; /* and the last that succeeded */
	bool pushing;
	kvy_time due; /* for the same ones again */
};

struct revocation_push {
	struct revocations *revocations;
	struct credentials credentials;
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
	return revocations->enforced >= revocations->control->cluster.credentials.revoked;
}

static void push(void *context)
{
	struct revocation_push *work = context;
	const struct join *join = work->revocations->control->join;

	work->done = accounts_revoke(&join->login, &work->credentials, &work->users, &work->error);
}

static void on_pushed(void *context)
{
	struct revocation_push *work = context;
	struct revocations *revocations = work->revocations;

	revocations->pushing = false;
	if (work->done)
		revocations->enforced = work->credentials.revoked;
	else
		log_warn("cannot tell NATS which nodes were removed: %s", work->error.message);
	revocations->pushed = work->credentials.revoked;
	revocations->due = clock_now() + (work->done ? REPEAT_PERIOD : RETRY_PERIOD);
	control_changed(revocations->control);
	words_finish(&work->users);
	free(work);
}

static void tell_nats(struct revocations *revocations)
{
	const struct cluster *cluster = &revocations->control->cluster;
	uint64_t revoked = cluster->credentials.revoked;

	if (revoked == 0 || !revocations->control->join->nats_secret || revocations->pushing ||
	    (revocations->pushed == revoked && clock_now() < revocations->due) ||
	    !cluster->connected)
		return;
	struct revocation_push *work = xcalloc(1, sizeof(*work));
	work->revocations = revocations;
	work->credentials = cluster->credentials;
	credentials_list(cluster->records, &work->users);
	revocations->pushing = true;
	if (!pool_submit(revocations->thread, push, on_pushed, work))
		on_pushed(work);
}

static void forget_old(struct control *control)
{
	const struct records *records = control->cluster.records;
	const struct credentials *credentials = &control->cluster.credentials;
	const struct record *stored = records_find(records, RECORD_FLOOR, FLOOR_RECORD, NULL);
	Kvy__RevocationFloor floor = KVY__REVOCATION_FLOOR__INIT;
	size_t erasing = 0;

	if (!(stored && stored->writing) && credentials_raise_floor(records, credentials, &floor))
		control_write(control, RECORD_FLOOR, FLOOR_RECORD, &floor, NULL, NULL);
	RECORDS_EACH (record, records, RECORD_NODE) {
		const Kvy__Node *node = record->value;

		if (erasing == MIN(credentials->erasable, MAX_ERASING))
			break;
		if (!credentials_is_erasable(credentials, node))
			continue;
		erasing++;
		if (!record->writing)
			control_write(control, RECORD_NODE, node->name, NULL, NULL, NULL);
	}
}

void revocations_reconcile(struct revocations *revocations)
{
	tell_nats(revocations);
	if (!revocations->control->cluster.trouble)
		forget_old(revocations->control);
}
