#include "chance.h"
#include "scheduler.h"

static uint64_t world, hosts;

/* SplitMix64. */
static uint64_t next(uint64_t *state)
{
	uint64_t bits = *state += 0x9e3779b97f4a7c15U;

	bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9U;
	bits = (bits ^ bits >> 27) * 0x94d049bb133111ebU;
	return bits ^ bits >> 31;
}

void chance_seed(uint64_t seed)
{
	world = next(&seed);
	hosts = next(&seed);
}

uint64_t chance_bits(void)
{
	return next(sim_current() ? &hosts : &world);
}

size_t chance_below(size_t bound)
{
	return chance_bits() % bound;
}

bool chance_percent(unsigned percent)
{
	return percent && chance_below(100) < percent;
}

kvy_duration chance_between(kvy_duration least, kvy_duration most)
{
	return least + (kvy_duration)chance_below((size_t)(most - least) + 1);
}
