/*
 * Hit rates and balance of a simulated fleet.
 *
 * Usage: bench-routing-trace REQUESTS POLICY WORKERS BLOCKS_IN_ALL
 */
#include "routing_replay.h"

#include <stdio.h>
#include <sys/param.h>

static void report(const struct replay *replay)
{
	size_t most_requests = 0, most_prefilled = 0, workers = replay->worker_count;

	for (size_t i = 0; i < workers; i++) {
		most_requests = MAX(most_requests, replay->workers[i].requests);
		most_prefilled = MAX(most_prefilled, replay->workers[i].prefilled_blocks);
	}
	printf("{\"hit_rate\": %f, \"requests\": %f, \"prefill\": %f, \"first_token\": %f}\n",
	       (double)replay->hits / (double)replay->references,
	       (double)(most_requests * workers) / (double)replay->submitted,
	       (double)(most_prefilled * workers) / (double)(replay->references - replay->hits),
	       replay->waited / (double)replay->submitted);
}

int main(int argc, char **argv)
{
	static struct trace trace;
	size_t workers = argc == 5 ? strtoul(argv[3], NULL, 10) : 0;

	if (workers == 0 || workers > MAX_WORKERS || !(trace = trace_load(argv[1])).count) {
		fputs("usage: REQUESTS routed|pulling|hashed|round-robin WORKERS BLOCKS\n", stderr);
		return 2;
	}
	struct replay *replay =
		replay_create(&trace, argv[2], workers, strtoull(argv[4], NULL, 10));
	while (replay_step(replay))
		continue;
	report(replay);
	replay_destroy(replay);
	return 0;
}
