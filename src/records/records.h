/* The cluster's durable state, as tables in memory. No I/O: bus/mirror.h keeps it current. */
#pragma once

#include "base/clock.h"
#include "base/error.h"
#include "base/table.h"

#include "state.pb-c.h"

enum record_kind {
	RECORD_TENANT,   /* Kvy__Tenant */
	RECORD_MODEL,    /* Kvy__Model */
	RECORD_JOB,      /* Kvy__Job */
	RECORD_NODE,     /* Kvy__Node */
	RECORD_ADMIN,    /* Kvy__AdminKey */
	RECORD_ORIGIN,   /* Kvy__Origin */
	RECORD_FLOOR,    /* Kvy__RevocationFloor */
	RECORD_DOWNLOAD, /* Kvy__Download */
	RECORD_WARM,     /* Kvy__WarmPrefix */
	RECORD_KINDS,
};

/* The names of the only records of their kinds. */
#define ADMIN_RECORD "admin"
#define ORIGIN_RECORD "origin"
#define FLOOR_RECORD "floor"

#define RECORD_KEY_SIZE 512 /* holds the key of any name that can be registered */

/*
 * A value is valid until the next turn of the loop. The record itself stays in place while it has
 * a value, and for at least a minute after it has lost it.
 */
struct record {
	char *key;
	enum record_kind kind;
	void *value;       /* NULL when there is none */
	uint64_t revision; /* rises with every write to any record */
	kvy_time changed;  /* when this process saw it change; 0 if it was there at the start */
	unsigned writing;  /* writes of this process that are under way */
	UT_hash_handle hh;
};

/* Empty when zeroed. */
struct records {
	struct record *tables[RECORD_KINDS];
	uint64_t revisions[RECORD_KINDS]; /* the highest of each kind, removed records included */
};

struct record_key {
	char text[RECORD_KEY_SIZE];
};

/*
 * Records are named by any text, without regard to ASCII case. A job's name is its model's, and
 * its node is given too; node is NULL for the other kinds.
 */
const struct record *records_find(const struct records *records, enum record_kind kind,
                                  const char *name, const char *node);
void *records_value(const struct records *records, enum record_kind kind, const char *name,
                    const char *node);
size_t records_count(const struct records *records, enum record_kind kind);
uint64_t records_revision(const struct records *records, enum record_kind kind);
/* The highest revision of all but jobs, downloads, warm prefixes and the origin. */
uint64_t records_high_water(const struct records *records);

/* The name of a warm prefix's record, which is also how the admin knows it. */
struct warm_name {
	char text[17];
};
struct warm_name warm_name_of(uint64_t id);

/* The first record with a value after this one, or from the start for NULL. */
const struct record *records_next(const struct records *records, enum record_kind kind,
                                  const struct record *after);
#define RECORDS_EACH(each, records, kind)                                                          \
	for (const struct record *(each) = NULL; ((each) = records_next(records, kind, each));)

/* The rest is for whoever keeps the tables. */

/* Empty for a name that is too long to be any record's. */
struct record_key record_key_of(enum record_kind kind, const char *name, const char *node);
/* RECORD_KINDS for a kind that this version lacks. */
enum record_kind record_kind_of(const char *key);
/* Whether it counts towards records_high_water(). */
bool record_kind_is_configuration(enum record_kind kind);
/* Adds a record with no value if need be. NULL for a key of a kind that this version lacks. */
struct record *records_at(struct records *records, const char *key);
/* Takes over value, and returns the earlier one for the caller to free. */
void *records_set(struct records *records, struct record *record, void *value, uint64_t revision,
                  kvy_time now);
/* Frees a record that has no value. */
void records_forget(struct records *records, struct record *record);
/* With or without a value. */
size_t records_count_keys(const struct records *records);
void records_finish(struct records *records);

/* The stored form of a value, or of a removal for NULL; for the caller to free. */
uint8_t *record_encode(const void *value, size_t *size);
/* *value becomes NULL for a removal. False for bytes that this version cannot read. */
bool record_decode(const struct record *record, const uint8_t *data, size_t size, void **value,
                   struct error *error);
