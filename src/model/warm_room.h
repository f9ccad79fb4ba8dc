/* Whether a worker has room for its warm prefixes. The oldest are asked about first. */
#pragma once

#include "base/clock.h"
#include "base/table.h"

#include "state.pb-c.h"

#include <stdbool.h>

enum warm_fit {
	WARM_FITS,
	WARM_EXCEEDS_SHARE,
	WARM_EXCEEDS_QUOTA,
};

/* Start from {capacity}. */
struct warm_room {
	uint64_t capacity; /* of the store; kept prefixes may take half */
	uint64_t taken;
	struct warm_room_tenant *tenants;
};

/*
 * A kept prefix that fits takes its whole size, even where it begins as another does. One that is
 * not kept takes nothing, and need only fit the store and the quota. tenant may be NULL.
 */
enum warm_fit warm_room_take(struct warm_room *room, const Kvy__WarmPrefix *prefix,
                             const Kvy__Tenant *tenant, bool is_kept);
void warm_room_finish(struct warm_room *room);

/* How a kept prefix has fared in one store. Start from zeros. */
struct warm_losses {
	unsigned count;    /* in a row, each soon after the last */
	kvy_time retry_at; /* until then it is not to be copied again */
};

/* One loss may be a damaged block. More show that the store cannot hold it, as with a full disk. */
void warm_note_loss(struct warm_losses *losses, kvy_time now);
