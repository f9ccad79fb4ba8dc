#include "frontend/control/revocations.h"
#include "base/log.h"
#include "base/words.h"
#include "bus/accounts.h"
#include "loop/pool.h"

#define RETRY_PERIOD SECOND
/* In case a slower frontend overwrote the list, or a server came back with an empty disk. */
#define REPEAT_PERIOD MINUTE

struct revocation_push {
	struct frontend *frontend;
	struct words users;
	bool done;
	struct error error;
};

struct revocations *revocations_create(struct frontend *frontend)
{
	struct revocations *revocations = xcalloc(1, sizeof(*revocations));

	revocations->stale = true;
	revocations->thread = pool_create(frontend->loop, 1, 1);
	return revocations;
}

void revocations_destroy(struct revocations *revocations)
{
	pool_destroy(revocations->thread);
	free(revocations);
}

const struct revocations *revocations_of(const struct frontend *frontend)
{
	struct revocations *revocations = frontend->revocations;
	size_t count = 0;

	if (!revocations->stale)
		return revocations;
	RECORDS_EACH (record, frontend->records, RECORD_NODE) {
		const Kvy__Node *node = record->value;

		count += node->n_revoked;
		if (node->n_revoked && record->revision > revocations->revision)
			revocations->revision = record->revision;
	}
	if (count != revocations->count)
		revocations->due = 0;
	revocations->count = count;
	revocations->stale = false;
	return revocations;
}

static void push(void *context)
{
	struct revocation_push *work = context;
	const struct join *join = work->frontend->join;

	work->done = accounts_revoke(join->nats_secret, &join->login, work->users.items,
	                             work->users.count, &work->error);
}

static void on_pushed(void *context)
{
	struct revocation_push *work = context;
	struct revocations *revocations = work->frontend->revocations;

	revocations->pushing = false;
	if (work->done)
		revocations->enforced = work->users.count;
	else
		log_warn("cannot tell NATS which nodes were removed: %s", work->error.message);
	if (work->users.count == revocations->count)
		revocations->due = clock_now() + (work->done ? REPEAT_PERIOD : RETRY_PERIOD);
	frontend_changed(work->frontend);
	words_finish(&work->users);
	free(work);
}

void revocations_reconcile(struct frontend *frontend)
{
	struct revocations *revocations = frontend->revocations;

	if (revocations_of(frontend)->count == 0 || !frontend->join->nats_secret ||
	    revocations->pushing || clock_now() < revocations->due ||
	    !bus_is_connected(frontend->bus))
		return;
	struct revocation_push *work = xcalloc(1, sizeof(*work));
	work->frontend = frontend;
	RECORDS_EACH (record, frontend->records, RECORD_NODE) {
		const Kvy__Node *node = record->value;

		for (size_t i = 0; i < node->n_revoked; i++)
			words_add(&work->users, xstrdup(node->revoked[i]));
	}
	revocations->pushing = true;
	if (!pool_submit(revocations->thread, push, on_pushed, work))
		on_pushed(work);
}
