#include "checkpoint/congestion.h"
#include "checkpoint/manifest.h"

#include <sys/param.h>

#define MAX_LANES 8
/* A stream's window. Smaller chunks share a lane. */
#define LANE_BYTES (512 * KIB)
/* A lane holds an eighth of a chunk, so other messages queue for an eighth of this. */
#define SLACK (500 * MILLISECOND)
/* More than the round trips of any real link explain: it is the link that is full. */
#define CRAWL (3 * SECOND)

bool congestion_acquire(struct congestion_window *congestion, size_t size)
{
	size_t load = congestion->load + MIN(size, LANE_BYTES);

	if (load > congestion->lanes * LANE_BYTES)
		return false;
	congestion->load = load;
	return true;
}

void congestion_release(struct congestion_window *congestion, size_t size)
{
	congestion->load -= MIN(size, LANE_BYTES);
}

void congestion_sample(struct congestion_window *congestion, size_t size, kvy_duration took)
{
	if (size < LANE_BYTES)
		return;
	kvy_duration whole = took / (kvy_duration)size * (kvy_duration)CHUNK_BYTES;
	congestion->quickest = MIN(congestion->quickest, whole);
	kvy_duration queueing = whole - congestion->quickest;
	if (queueing > 2 * SLACK || whole > CRAWL)
		congestion->lanes = (congestion->lanes + 1) / 2;
	else if (queueing < SLACK && congestion->lanes < MAX_LANES)
		congestion->lanes++;
}

void congestion_reset(struct congestion_window *congestion)
{
	congestion->lanes = CONGESTION_START.lanes;
	congestion->quickest = CONGESTION_START.quickest;
}
