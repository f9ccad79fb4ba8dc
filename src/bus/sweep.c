#include "bus/sweep.h"
#include "records/tombstones.h"

#include <sys/param.h>

#define ERASE_PERIOD MINUTE
#define MAX_ERASED 64 /* in a round, during which writes wait */

struct sweep_item {
	struct record *record; /* whose key alone may be read off the loop */
	uint64_t revision;
	bool gone;
};

static bool take(struct sweep *sweep, struct record_list list, size_t limit)
{
	sweep->count = MIN(list.count, limit);
	sweep->items = sweep->count ? xcalloc(sweep->count, sizeof(*sweep->items)) : NULL;
	for (size_t i = 0; i < sweep->count; i++)
		sweep->items[i] =
			(struct sweep_item){list.items[i], list.items[i]->revision, false};
	free(list.items);
	return sweep->count > 0;
}

bool sweep_begin(struct sweep *sweep, struct bucket_state state, kvy_time now)
{
	size_t keys = records_count_keys(sweep->records);

	sweep->shortfall = keys > state.entries ? keys - state.entries : 0;
	if (!sweep->shortfall) {
		sweep->found_loss = false;
	} else if (state.last_sequence != sweep->audited.last_sequence ||
	           state.entries != sweep->audited.entries) {
		sweep->audited = state;
		return take(sweep, tombstones_then_values(sweep->records), SIZE_MAX);
	}
	if (now < sweep->erase_due)
		return false;
	sweep->erase_due = now + ERASE_PERIOD;
	sweep->shortfall = 0;
	return take(sweep, tombstones_expired(sweep->records, sweep->opened, now), MAX_ERASED);
}

static void erase(struct sweep *sweep, struct bucket *bucket)
{
	for (struct sweep_item *item = sweep->items; item < sweep->items + sweep->count; item++) {
		if (bucket_erase(bucket, item->record->key, item->revision - sweep->origin) !=
		    BUCKET_OK)
			return;
		item->gone = true;
	}
	if (sweep->count == MAX_ERASED)
		sweep->erase_due = 0;
}

static void audit(struct sweep *sweep, struct bucket *bucket)
{
	size_t gone = 0;

	for (size_t i = 0; i < sweep->count && gone < sweep->shortfall; i++) {
		struct sweep_item *item = &sweep->items[i];
		struct bucket_entry *entry;
		enum bucket_status status = bucket_find(bucket, item->record->key, &entry);

		if (status == BUCKET_OK) {
			free(entry);
		} else if (status == BUCKET_NOT_FOUND) {
			item->gone = true;
			gone++;
		} else {
			sweep->audited = (struct bucket_state){0};
			return;
		}
	}
}

void sweep_run(struct sweep *sweep, struct bucket *bucket)
{
	if (sweep->shortfall)
		audit(sweep, bucket);
	else
		erase(sweep, bucket);
}

void sweep_end(struct sweep *sweep, kvy_time now)
{
	for (size_t i = 0; i < sweep->count; i++) {
		struct record *record = sweep->items[i].record;

		if (!sweep->items[i].gone || record->revision != sweep->items[i].revision)
			continue;
		if (record->value)
			sweep->found_loss = true;
		else if (!record->writing && (!record->changed || now - record->changed >= MINUTE))
			records_forget(sweep->records, record);
	}
	free(sweep->items);
	sweep->items = NULL;
}
