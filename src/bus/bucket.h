/*
 * The JetStream KV bucket: one entry for each key, numbered in the order of writing. Its calls
 * block for some seconds at most, and are for one thread at a time. No type of nats.c appears here.
 */
#pragma once

#include "bus/bus.h"

enum bucket_status {
	BUCKET_OK,
	BUCKET_NOT_FOUND,   /* no such entry */
	BUCKET_CONFLICT,    /* someone else wrote first */
	BUCKET_UNREACHABLE, /* no connection to NATS */
	BUCKET_SILENT,      /* no answer, so a write may or may not have happened */
	BUCKET_FULL,
	BUCKET_FAILING, /* JetStream answers with some other error */
	BUCKET_GONE,    /* there is no bucket */
};

struct bucket_entry {
	const char *key;
	uint64_t sequence;
	const uint8_t *data;
	size_t size;
};

struct bucket_state {
	uint64_t last_sequence;
	uint64_t entries;
};

typedef bool bucket_reader(void *context, const struct bucket_entry *entry, struct error *error);

/* Creates it if need be, and reads each key's entry, oldest first. May wait for a minute. */
struct bucket *bucket_open(struct bus *bus, bucket_reader *read, void *context,
                           struct error *error);
/* From any thread: ends the call that is under way, and fails all later ones. */
void bucket_interrupt(struct bucket *bucket);
void bucket_close(struct bucket *bucket); /* safe on NULL */

enum bucket_status bucket_inspect(struct bucket *bucket, struct bucket_state *state);
/*
 * These two set *entry only for BUCKET_OK, to one allocation for free(). A sequence number is not
 * found only if its entry was overwritten or erased.
 */
enum bucket_status bucket_fetch(struct bucket *bucket, uint64_t sequence,
                                struct bucket_entry **entry);
enum bucket_status bucket_find(struct bucket *bucket, const char *key, struct bucket_entry **entry);

/*
 * Replaces the entry of entry->sequence, or none for 0; BUCKET_NOT_FOUND if the key has none to
 * replace. Of two creations at once, both succeed if either_will_do. For BUCKET_OK and
 * BUCKET_CONFLICT, *held becomes the sequence number of what the bucket now holds.
 */
enum bucket_status bucket_write(struct bucket *bucket, const struct bucket_entry *entry,
                                bool either_will_do, uint64_t *held);
/* Erases the key's entry unless it is later than this. It takes no sequence number. */
enum bucket_status bucket_erase(struct bucket *bucket, const char *key, uint64_t sequence);
