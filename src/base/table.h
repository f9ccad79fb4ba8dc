/* uthash, and a way to empty one of its tables. */
#pragma once

#include <uthash.h>

/* Empties the table, then visits each item that it held; the body may free it. */
#define TABLE_DRAIN(table, item, following)                                                        \
	(item) = (table);                                                                          \
	HASH_CLEAR(hh, table);                                                                     \
	for (; (item) && ((following) = (item)->hh.next, 1); (item) = (following))
