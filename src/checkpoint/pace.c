#include "checkpoint/pace.h"
#include "checkpoint/manifest.h"

#include <sys/param.h>

#define MAX_LANES 8
/* A stream's window. Smaller chunks share a lane. */
#define LANE_BYTES (512 * KIB)
/* A lane holds an eighth of a chunk, so other messages queue for an eighth of this. */
#define SLACK (500 * MILLISECOND)
/* More than the round trips of any real link explain: it is the link that is full. */
#define CRAWL (3 * SECOND)

bool pace_enter(struct pace *pace, size_t size)
{
	size_t load = pace->load + MIN(size, LANE_BYTES);

	if (load > pace->lanes * LANE_BYTES)
		return false;
	pace->load = load;
	return true;
}

void pace_leave(struct pace *pace, size_t size)
{
	pace->load -= MIN(size, LANE_BYTES);
}

void pace_note(struct pace *pace, size_t size, kvy_duration took)
{
	if (size < LANE_BYTES)
		return;
	kvy_duration whole = took / (kvy_duration)size * (kvy_duration)CHUNK_BYTES;
	pace->quickest = MIN(pace->quickest, whole);
	kvy_duration queueing = whole - pace->quickest;
	if (queueing > 2 * SLACK || whole > CRAWL)
		pace->lanes = (pace->lanes + 1) / 2;
	else if (queueing < SLACK && pace->lanes < MAX_LANES)
		pace->lanes++;
}

void pace_forget(struct pace *pace)
{
	pace->lanes = PACE_START.lanes;
	pace->quickest = PACE_START.quickest;
}
