#include "model/warm_room.h"
#include "base/memory.h"

#include <sys/param.h>

#define KEPT_FRACTION 2
#define FIRST_PAUSE (10 * SECOND)
#define MAX_PAUSE (30 * MINUTE)
#define MAX_DOUBLINGS 8
#define LOSS_MEMORY (30 * MINUTE) /* from the end of a pause; a slow copy takes much of it */

struct warm_room_tenant {
	const Kvy__Tenant *tenant;
	uint64_t taken;
	UT_hash_handle hh;
};

static struct warm_room_tenant *account_of(struct warm_room *room, const Kvy__Tenant *tenant)
{
	struct warm_room_tenant *account;

	HASH_FIND_PTR(room->tenants, &tenant, account);
	if (!account) {
		account = xcalloc(1, sizeof(*account));
		account->tenant = tenant;
		HASH_ADD_PTR(room->tenants, tenant, account);
	}
	return account;
}

enum warm_fit warm_room_take(struct warm_room *room, const Kvy__WarmPrefix *prefix,
                             const Kvy__Tenant *tenant, bool is_kept)
{
	struct warm_room_tenant *account = account_of(room, tenant);
	uint64_t quota = tenant && tenant->max_bytes ? tenant->max_bytes : UINT64_MAX;

	if (prefix->bytes > quota - (is_kept ? account->taken : 0))
		return WARM_EXCEEDS_QUOTA;
	if (prefix->bytes >
	    (is_kept ? room->capacity / KEPT_FRACTION - room->taken : room->capacity))
		return WARM_EXCEEDS_SHARE;
	if (is_kept) {
		account->taken += prefix->bytes;
		room->taken += prefix->bytes;
	}
	return WARM_FITS;
}

void warm_room_finish(struct warm_room *room)
{
	struct warm_room_tenant *account, *next;

	TABLE_DRAIN (room->tenants, account, next)
		free(account);
}

void warm_note_loss(struct warm_losses *losses, kvy_time now)
{
	if (now - losses->retry_at >= LOSS_MEMORY)
		losses->count = 0;
	losses->retry_at = now;
	if (losses->count > 0)
		losses->retry_at +=
			MIN(FIRST_PAUSE << MIN(losses->count - 1, MAX_DOUBLINGS), MAX_PAUSE);
	losses->count++;
}
