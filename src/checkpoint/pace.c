#include "checkpoint/pace.h"

#define MAX_LANES 8
/* A stream's window is an eighth of a chunk, so others queue for an eighth of this. */
#define SLACK (500 * MILLISECOND)
/* More than the round trips of any real link explain: it is the link that is full. */
#define CRAWL (3 * SECOND)

void pace_note(struct pace *pace, kvy_duration took)
{
	if (took < pace->quickest)
		pace->quickest = took;
	kvy_duration queueing = took - pace->quickest;
	if (queueing > 2 * SLACK || took > CRAWL)
		pace->lanes = (pace->lanes + 1) / 2;
	else if (queueing < SLACK && pace->lanes < MAX_LANES)
		pace->lanes++;
}
