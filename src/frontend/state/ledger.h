/*
 * What one run of a frontend has served, by hour, tenant, key and model. Its rows lie in numbered
 * pages and hold totals, so storing a page twice counts nothing twice.
 */
#pragma once

#include "base/clock.h"
#include "base/memory.h"

#include <stdbool.h>

#define LEDGER_FORMAT 1
#define LEDGER_PAGE_BYTES (8 * KIB) /* at most, when encoded */
#define LEDGER_MAX_ROWS 500000
#define SECONDS_AN_HOUR 3600

struct usage_counts {
	int64_t requests, prompt_tokens, cached_tokens, completion_tokens;
};

struct usage_entry {
	int64_t hour; /* the Unix time of its start */
	const char *tenant, *key, *model;
	struct usage_counts counts;
};

/* A page as it is stored. */
struct ledger_copy {
	uint64_t number, changes;
	uint8_t *data;
	size_t size;
};

struct ledger_copies {
	struct ledger_copy *items;
	size_t count;
};

/* Empty when zeroed. */
struct ledger {
	struct ledger_row *rows;
	struct ledger_page *pages; /* by number, oldest first */
	uint64_t last_number;
	uint64_t open_pages[4]; /* the number of the newest page of each of some hours */
};

void ledger_finish(struct ledger *ledger);
/* False, with nothing counted, if that takes a new row and there are LEDGER_MAX_ROWS. */
bool ledger_add(struct ledger *ledger, const struct usage_entry *entry, kvy_time now);

/* The pages that have changed since they were stored. */
struct ledger_copies ledger_copy_unstored(const struct ledger *ledger);
struct ledger_copies ledger_copy_all(const struct ledger *ledger);
void ledger_copies_finish(struct ledger_copies *copies);
void ledger_note_stored(struct ledger *ledger, const struct ledger_copy *copy);
/* Drops stored pages of earlier hours, once no request has added to them for some minutes. */
void ledger_trim(struct ledger *ledger, int64_t hour, kvy_time now);

/* Visits each row of a stored page. False, with none visited, if this version cannot read it. */
bool ledger_read_page(const uint8_t *data, size_t size,
                      void (*visit)(void *context, const struct usage_entry *entry), void *context);

static inline int64_t usage_hour_of(int64_t unix_time)
{
	return unix_time - unix_time % SECONDS_AN_HOUR;
}

/* It wraps rather than overflows. */
void usage_counts_add(struct usage_counts *sum, const struct usage_counts *counts);
/* The entry's hour and names as one key of a table, for the caller to free. */
char *usage_entry_id(const struct usage_entry *entry, size_t *size);
/* The reverse, with no counts. Its names point into id. */
struct usage_entry usage_entry_of(const char *id);
