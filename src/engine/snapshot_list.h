/* The positions along one prompt at which snapshots were saved. No I/O. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SNAPSHOTS_LISTED 16
#define SNAPSHOTS_KEPT 4 /* of a conversation's turns; those where prompts fork are kept too */

/* Part of a stored block. In order of position. */
struct snapshot_list {
	uint32_t count;
	struct {
		uint32_t position;
		uint32_t is_fork;
	} items[SNAPSHOTS_LISTED];
};

/* A full list forgets its oldest turn, or else its oldest fork. */
void snapshot_list_add(struct snapshot_list *list, size_t position, bool is_fork);
/* Forgets those past this position. */
void snapshot_list_cut(struct snapshot_list *list, size_t last);
/* Whether later turns have made this item needless. */
bool snapshot_list_supersedes(const struct snapshot_list *list, size_t index);
