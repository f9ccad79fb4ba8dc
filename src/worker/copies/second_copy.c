#include "worker/copies/second_copy.h"
#include "worker/copies/copy_share.h"
#include "worker/copies/offerer.h"
#include "worker/resp/value.h"

#include <sys/param.h>

#define HOT_HITS 6
#define ROUND_PERIOD (2 * SECOND)
#define LONELY_PERIOD (30 * SECOND)
#define SURVEY_REST 200 /* times as long as it took, so that surveys get 0.5% of a core */
#define ROUND_TIMEOUT (10 * MINUTE)

struct second_copy {
	const struct copy_host *host;
	struct offerer *offerer;
	struct receivers receivers;
	struct timer *timer;
	/* A Redis value can be overwritten, and its copy would go on serving the old one. */
	struct digest values_layout;
};

static void on_round_ended(void *context)
{
	struct second_copy *second_copy = context;
	const struct offer_progress *progress = offerer_progress(second_copy->offerer);

	receivers_clear(&second_copy->receivers);
	timer_once(second_copy->timer, MAX(progress->found_no_peer ? LONELY_PERIOD : ROUND_PERIOD,
	                                   progress->survey_time * SURVEY_REST));
}

static void start_round(void *context)
{
	struct second_copy *second_copy = context;
	const struct copy_host *host = second_copy->host;
	const struct offer_round round = {
		.reason = KVY__COPY_ORDER__REASON__SECOND_COPY,
		.survey = {HOT_HITS, &second_copy->values_layout,
	                   copy_share_bytes(host->store, host->settings->second_copy_percent),
	                   COPY_PLAN_MIN_BATCH_BYTES},
		.receivers = &second_copy->receivers,
		.deadline = clock_now() + ROUND_TIMEOUT,
		.done = on_round_ended,
		.context = second_copy,
	};

	offerer_start(second_copy->offerer, &round);
}

struct second_copy *second_copy_create(const struct copy_host *host)
{
	if (!host->settings->second_copy_percent)
		return NULL;
	struct second_copy *second_copy = xmalloc(sizeof(*second_copy));

	*second_copy = (struct second_copy){
		.host = host,
		.offerer = offerer_create(host),
		.timer = timer_new(host->loop, start_round, second_copy),
		.values_layout = value_scope("", "").layout,
	};
	timer_once(second_copy->timer, ROUND_PERIOD);
	return second_copy;
}

void second_copy_destroy(struct second_copy *second_copy)
{
	if (!second_copy)
		return;
	offerer_destroy(second_copy->offerer);
	timer_free(second_copy->timer);
	receivers_clear(&second_copy->receivers);
	free(second_copy);
}
