/* How fast each kind of hardware serves a model: as workers have measured it, or else by a guess.
 */
#pragma once

#include "frontend/state/revisions.h"

#define MAX_MEASURED_KINDS 32
#define MAX_SPEED_GRADE 255

struct hardware_speeds {
	const Kvy__ModelSpec *spec;
	struct measured_kind {
		const Kvy__Resources *resources; /* of one such node */
		float prefill, decode;           /* the best of any, in tokens a second */
	} kinds[MAX_MEASURED_KINDS];
	size_t count;
	bool knows_decode; /* of every kind */
	double scale;      /* turns a guess into a measured speed */
};

/* From the heartbeats of the nodes that are online. Valid until the cluster next changes. */
void hardware_speeds_init(struct hardware_speeds *speeds, const struct cluster *cluster,
                          struct model_revision revision);
/* From 0 to MAX_SPEED_GRADE. Each grade is 1.5 times as fast as the one below. */
unsigned hardware_grade(const struct hardware_speeds *speeds, const struct node *node);
