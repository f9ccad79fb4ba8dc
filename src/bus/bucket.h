/* The JetStream KV bucket, through calls that block. Only mirror.c uses it. */
#pragma once

#include "bus/mirror.h"

#include <nats/nats.h>

struct bucket {
	struct bus *bus;
	jsCtx *jetstream;
	kvStore *store;
};

struct bucket_entry {
	const char *key;
	uint64_t sequence;
	const uint8_t *data;
	size_t size;
};

typedef bool bucket_reader(void *context, const struct bucket_entry *entry, struct error *error);

/* Creates it if need be, and reads each key's entry, oldest first. Needs bucket_close(). */
bool bucket_open(struct bucket *bucket, struct bus *bus, bucket_reader *read, void *context,
                 struct error *error);
void bucket_close(struct bucket *bucket);

/* 0 when JetStream does not answer. */
uint64_t bucket_last_sequence(struct bucket *bucket);
/* NATS_NOT_FOUND only for one that was overwritten. */
natsStatus bucket_fetch(struct bucket *bucket, uint64_t sequence, natsMsg **message);
/* It points into the message. */
struct bucket_entry bucket_entry_of(natsMsg *message);

/*
 * Replaces the entry of entry->sequence, or none for 0. Of two creations at once, both succeed
 * if either_will_do. *held becomes the sequence number of what the bucket now holds.
 */
enum write_result bucket_write(struct bucket *bucket, const struct bucket_entry *entry,
                               bool either_will_do, uint64_t *held);
