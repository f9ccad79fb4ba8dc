#include "worker/resp/write_times.h"
#include "base/memory.h"
#include "base/table.h"

#include <utlist.h>

struct write_time {
	uint64_t key; /* the start of it; a collision costs a miss */
	uint64_t stamp;
	UT_hash_handle hh;
};

void write_times_init(struct write_times *write_times, size_t limit)
{
	*write_times = (struct write_times){.limit = limit, .salt = random_u64() | 1};
}

void write_times_finish(struct write_times *write_times)
{
	struct write_time_list *list;
	struct write_time *written, *next;

	CDL_FOREACH(write_times->lists, list)
	{
		TABLE_DRAIN (list->table, written, next)
			free(written);
	}
}

void write_times_add_list(struct write_times *write_times, struct write_time_list *list)
{
	CDL_APPEND(write_times->lists, list);
	write_times->list_count++;
}

static uint64_t start_of(const struct digest *key)
{
	uint64_t start;

	memcpy(&start, key->bytes, sizeof(start));
	return start;
}

/* Salted, so that no choice of keys can fill one bucket. */
static unsigned hash_of(const struct write_times *write_times, uint64_t key)
{
	return (unsigned)(key * write_times->salt >> 32);
}

static struct write_time *find(const struct write_times *write_times,
                               const struct write_time_list *list, uint64_t key)
{
	struct write_time *written;

	HASH_FIND_BYHASHVALUE(hh, list->table, &key, sizeof(key), hash_of(write_times, key),
	                      written);
	return written;
}

static void forget_one(struct write_times *write_times, struct write_time_list *list)
{
	while (HASH_COUNT(list->table) <= write_times->limit / write_times->list_count)
		list = write_times->lists = write_times->lists->next;
	struct write_time *oldest = list->table;
	HASH_DEL(list->table, oldest);
	free(oldest);
	write_times->count--;
}

void write_times_set(struct write_times *write_times, struct write_time_list *list,
                     const struct digest *key, uint64_t stamp)
{
	struct write_time *written = find(write_times, list, start_of(key));

	if (written) {
		HASH_DEL(list->table, written);
	} else {
		written = xmalloc(sizeof(*written));
		write_times->count++;
	}
	*written = (struct write_time){.key = start_of(key), .stamp = stamp};
	HASH_ADD_BYHASHVALUE(hh, list->table, key, sizeof(written->key),
	                     hash_of(write_times, written->key), written);
	if (write_times->count > write_times->limit)
		forget_one(write_times, list);
}

uint64_t write_times_get(const struct write_times *write_times, const struct write_time_list *list,
                         const struct digest *key)
{
	const struct write_time *written = find(write_times, list, start_of(key));

	return written ? written->stamp : 0;
}
