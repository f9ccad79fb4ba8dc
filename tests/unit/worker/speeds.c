#include "worker/engines/speeds.h"

#include <criterion/criterion.h>

static struct speeds speeds;
static Kvy__Heartbeat heartbeat;

static void report(uint8_t spec, float prefill, float decode)
{
	uint8_t digest[32] = {[7] = spec};
	Kvy__Load load = {.tokens_per_second = prefill, .decode_tokens_per_second = decode};
	Kvy__Replica replica = {.spec_digest = {sizeof(digest), digest}, .load = &load};
	Kvy__Replica *replicas = &replica;

	heartbeat = (Kvy__Heartbeat){.replicas = &replicas, .n_replicas = 1};
	speeds_report(&speeds, &heartbeat);
	heartbeat.replicas = NULL;
}

Test(speeds, outlive_their_replica_until_later_ones_need_the_room)
{
	report(1, 0, 0);
	cr_assert_eq(heartbeat.n_speeds, 0);
	report(1, 100, 10);
	for (uint8_t spec = 2; spec <= MAX_SPEEDS; spec++)
		report(spec, 1, 1);
	report(1, 200, 0);
	report(99, 1, 1);
	cr_assert_eq(heartbeat.n_speeds, MAX_SPEEDS);
	cr_assert_eq(heartbeat.speeds[0]->spec, 3);
	const Kvy__Speed *kept = heartbeat.speeds[MAX_SPEEDS - 2];
	cr_assert(kept->spec == 1 && kept->prefill == 200 && kept->decode == 10);
}
