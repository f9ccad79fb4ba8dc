/* Keeps the records in step with their JetStream bucket, and writes to it. For frontends only. */
#pragma once

#include "bus/bus.h"
#include "records/records.h"

enum write_result {
	WRITE_DONE,
	WRITE_CONFLICT, /* someone else wrote first */
	WRITE_FAILED,   /* mirror_trouble() says why, unless too many writes were waiting */
};

/* Runs on the loop after each change. earlier is the value that was replaced, or NULL. */
typedef void mirror_watcher(void *context, const struct record *record, const void *earlier);

/* Blocks until the records are whole. watcher may be NULL. */
struct mirror *mirror_open(struct bus *bus, mirror_watcher *watcher, void *context,
                           struct error *error);
/* Finishes the writes under way, with their callbacks. Safe on NULL. */
void mirror_close(struct mirror *mirror);

/*
 * Notes the records' high-water mark in the directory from now on. False if they are below the mark
 * that is there. cluster tells one cluster from another. Both texts must outlive the mirror. Call
 * it before the loop runs.
 */
bool mirror_keep_high_water(struct mirror *mirror, const char *directory, const char *cluster,
                            struct error *error);
/* Takes a worker's word that it has seen a tenant's or a node's record of this revision. */
void mirror_witness(struct mirror *mirror, const char *node, uint64_t revision);

/* The pointer is valid until mirror_close(). */
const struct records *mirror_records(const struct mirror *mirror);
/* Why no record can be written now, or NULL. Valid until the next turn of the loop. */
const char *mirror_trouble(const struct mirror *mirror);

/*
 * Writes value, or removes the record for NULL, unless it differs from what the mirror holds now.
 * done may be NULL; it runs later, after the mirror has the outcome.
 */
void mirror_write(struct mirror *mirror, enum record_kind kind, const char *name, const char *node,
                  const void *value, void (*done)(void *context, enum write_result result),
                  void *context);
