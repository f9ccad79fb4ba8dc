#include "bus/follower.h"
#include "base/log.h"
#include "bus/high_water.h"

#include <string.h>

/* Too short for a bucket to be wiped and then written past what was followed. */
#define TRUSTED_GAP SECOND

static struct follower_anchor anchor_of(const struct bucket_entry *entry)
{
	return (struct follower_anchor){entry->sequence, digest_of(entry->key, strlen(entry->key)),
	                                digest_of(entry->data, entry->size)};
}

void follower_note(struct follower *follower, const struct bucket_entry *entry)
{
	enum record_kind kind = record_kind_of(entry->key);

	follower->followed = entry->sequence;
	if (kind != RECORD_KINDS)
		follower->anchors[kind] = anchor_of(entry);
}

/* An anchor that is not found may have been overwritten, so it proves nothing either way. */
static enum bucket_status recognise(const struct follower *follower)
{
	bool recognised = !follower->was_gone || follower->followed == 0;

	for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++) {
		const struct follower_anchor *anchor = &follower->anchors[kind];
		struct bucket_entry *entry;
		enum bucket_status status =
			anchor->sequence ? bucket_fetch(follower->bucket, anchor->sequence, &entry)
					 : BUCKET_NOT_FOUND;

		if (status == BUCKET_NOT_FOUND)
			continue;
		if (status != BUCKET_OK)
			return status;
		const struct follower_anchor found = anchor_of(entry);
		free(entry);
		if (memcmp(&found, anchor, sizeof(found)) != 0)
			return BUCKET_GONE;
		recognised = true;
	}
	return recognised ? BUCKET_OK : BUCKET_GONE;
}

static void save_high_water(struct follower *follower)
{
	uint64_t highest = 0;
	struct error error;

	for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++)
		if (record_kind_is_configuration(kind) &&
		    follower->anchors[kind].sequence > highest)
			highest = follower->anchors[kind].sequence;
	if (!follower->directory || follower->origin + highest <= follower->high_water)
		return;
	follower->high_water = follower->origin + highest;
	if (!high_water_save(follower->directory, follower->cluster, follower->high_water, &error))
		log_warn("a loss of the latest records could go unnoticed: %s", error.message);
}

static enum bucket_status catch_up(struct follower *follower, uint64_t last)
{
	while (follower->followed < last) {
		struct bucket_entry *entry;
		enum bucket_status status =
			bucket_fetch(follower->bucket, follower->followed + 1, &entry);

		if (status == BUCKET_NOT_FOUND) {
			follower->followed++;
			continue;
		}
		if (status != BUCKET_OK)
			return status;
		follower_note(follower, entry);
		follower->deliver(follower->context, entry);
	}
	save_high_water(follower);
	return BUCKET_OK;
}

enum bucket_status follower_sync(struct follower *follower, struct bucket_state *state)
{
	enum bucket_status status = bucket_inspect(follower->bucket, state);

	if (status == BUCKET_OK && state->last_sequence < follower->followed)
		status = BUCKET_GONE;
	if (status == BUCKET_OK &&
	    (follower->was_gone || clock_now() - follower->synced > TRUSTED_GAP))
		status = recognise(follower);
	if (status == BUCKET_OK || status == BUCKET_GONE)
		follower->was_gone = status == BUCKET_GONE;
	if (status == BUCKET_OK)
		status = catch_up(follower, state->last_sequence);
	if (status == BUCKET_OK)
		follower->synced = clock_now();
	return follower->status = status;
}

static bool is_slow_failure(enum bucket_status status)
{
	return status == BUCKET_SILENT || status == BUCKET_FULL;
}

enum bucket_status follower_write(struct follower *follower, struct bucket_entry entry,
                                  bool replaces_tombstone)
{
	/* Frontends that see the same need make the same job. */
	bool either_will_do = record_kind_of(entry.key) == RECORD_JOB;
	struct bucket_state state;
	uint64_t held = 0;

	/* Otherwise each write of a long queue would wait out its own timeout. */
	if (is_slow_failure(follower->status) || follower_sync(follower, &state) != BUCKET_OK)
		return follower->status;
	enum bucket_status outcome = bucket_write(follower->bucket, &entry, either_will_do, &held);
	if (outcome == BUCKET_NOT_FOUND && replaces_tombstone) {
		entry.sequence = 0;
		outcome = bucket_write(follower->bucket, &entry, either_will_do, &held);
	}
	if (outcome == BUCKET_OK || outcome == BUCKET_CONFLICT)
		follower->status = catch_up(follower, held);
	else if (is_slow_failure(outcome))
		follower->status = outcome;
	return follower->status == BUCKET_OK ? outcome : follower->status;
}
