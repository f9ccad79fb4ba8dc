#include "worker/engines/speeds.h"
#include "model/room.h"

#include <string.h>

static void note(struct speeds *speeds, uint64_t spec, const Kvy__Load *load)
{
	Kvy__Speed speed = KVY__SPEED__INIT;
	size_t i = 0;

	while (i < speeds->count && speeds->items[i].spec != spec)
		i++;
	if (i < speeds->count)
		speed = speeds->items[i];
	else if (speeds->count == MAX_SPEEDS)
		i = 0;
	else
		speeds->count++;
	speed.spec = spec;
	speed.prefill = load->tokens_per_second;
	/* A new engine knows this only after its first reply. */
	if (load->decode_tokens_per_second > 0)
		speed.decode = load->decode_tokens_per_second;
	memmove(&speeds->items[i], &speeds->items[i + 1], (speeds->count - i - 1) * sizeof(speed));
	speeds->items[speeds->count - 1] = speed;
}

void speeds_report(struct speeds *speeds, Kvy__Heartbeat *heartbeat)
{
	for (size_t i = 0; i < heartbeat->n_replicas; i++) {
		const Kvy__Replica *replica = heartbeat->replicas[i];

		if (replica->load && replica->load->tokens_per_second > 0)
			note(speeds, spec_tag(replica->spec_digest), replica->load);
	}
	for (size_t i = 0; i < speeds->count; i++)
		speeds->list[i] = &speeds->items[i];
	heartbeat->speeds = speeds->list;
	heartbeat->n_speeds = speeds->count;
}
