#pragma once

#include "records/records.h"

/* Stores a copy of value, or a tombstone for NULL, at the next revision. */
struct record *table_put(struct records *records, enum record_kind kind, const char *name,
                         const void *value, kvy_time now);
