/*
 * Window and recurrent state, which resumes only at the position where it was saved. A snapshot is
 * a few blocks that branch off the chain there. It holds that state, and the attention of any
 * tokens past the last whole block.
 */
#pragma once

#include "engine/transfer.h"

/* Imports the deepest one with the blocks before it. Returns its position, or 0. */
size_t snapshots_restore(struct transfer *transfer);
/* Has the worker pull the last one that is listed up to `last`, if that lies past `after`. Returns
 * the later position. */
size_t snapshots_pull_latest(const struct transfer *transfer, struct snapshot_list *listed,
                             size_t after, size_t last);
/* The idle slot holds exactly `position` tokens. */
void snapshots_save(struct transfer *transfer, size_t position, bool is_fork);
/* Once the blocks are stored: shows the worker the new ones, and removes the superseded. */
void snapshots_settle(struct transfer *transfer);
