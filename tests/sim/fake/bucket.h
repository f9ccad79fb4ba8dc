/* In place of src/bus/{bucket,high_water}.c: JetStream, and all that it has ever stored. */
#pragma once

#include "bus/bus.h"
#include "records/records.h"
#include "scheduler.h"

enum jetstream_health {
	JETSTREAM_WELL,
	JETSTREAM_SLOW,
	JETSTREAM_LOSSY, /* a write's reply is lost, and the write lands at once, later or never */
	JETSTREAM_HUNG,
	JETSTREAM_FULL,
};

struct stored_entry {
	char *key;
	uint64_t sequence;
	uint8_t *data;
	size_t size;
	enum record_kind kind;
	void *value; /* NULL for a removal */
	kvy_time time;
	bool live;  /* neither replaced nor erased */
	bool raced; /* it was created at the same time as the earlier one, and did not see that */
	unsigned fetched_by; /* a bit for each host; one that lags finds it replaced */
	const struct stored_entry *earlier; /* of the same key */
	UT_hash_handle hh;
};

extern enum jetstream_health jetstream_health;

/* For a pool's work: takes the time of one request, and says whether JetStream got it. */
bool jetstream_is_reached(struct bus *bus);

/* NULL past the last. */
const struct stored_entry *jetstream_entry(uint64_t sequence);
/* The latest of that record, live or not; or NULL. */
const struct stored_entry *jetstream_latest(enum record_kind kind, const char *name,
                                            const char *node);
const void *jetstream_value(enum record_kind kind, const char *name, const char *node);
/* The frontend on that host has been handed every change up to this one. */
uint64_t jetstream_handed_to(const struct sim_host *host);
