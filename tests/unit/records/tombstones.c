#include "records/tombstones.h"
#include "table.h"

#include <criterion/criterion.h>
#include <stdio.h>

static struct records records;

static void finish(void)
{
	records_finish(&records);
}

TestSuite(tombstones, .fini = finish);

static void remove_jobs(size_t count, kvy_time now)
{
	static unsigned removed;
	char name[16];

	for (size_t i = 0; i < count; i++) {
		snprintf(name, sizeof(name), "%u", removed++);
		table_put(&records, RECORD_JOB, name, NULL, now);
	}
}

static size_t count_expired(kvy_time opened, kvy_time now)
{
	struct record_list list = tombstones_expired(&records, opened, now);

	for (size_t i = 0; i < list.count; i++)
		cr_assert(!list.items[i]->value && list.items[i]->key[0] == 'j');
	free(list.items);
	return list.count;
}

Test(tombstones, expire_only_when_old_and_beyond_those_kept)
{
	remove_jobs(3, 1);
	remove_jobs(2, MINUTE);
	cr_assert(count_expired(0, 100 * HOUR) == 0);
	remove_jobs(TOMBSTONES_KEPT, MINUTE);
	cr_assert(count_expired(0, TOMBSTONE_LIFETIME) == 0);
	cr_assert(count_expired(0, 1 + TOMBSTONE_LIFETIME) == 3);
	cr_assert(count_expired(0, 100 * HOUR) == 5);
}

Test(tombstones, found_at_the_start_age_from_then)
{
	remove_jobs(TOMBSTONES_KEPT + 1, 0);
	cr_assert(count_expired(5 * HOUR, 5 * HOUR + TOMBSTONE_LIFETIME - 1) == 0);
	cr_assert(count_expired(5 * HOUR, 5 * HOUR + TOMBSTONE_LIFETIME) == 1);
}

Test(tombstones, keep_the_one_that_carries_the_revision_of_its_kind)
{
	table_put(&records, RECORD_TENANT, "removed", NULL, 1);
	remove_jobs(TOMBSTONES_KEPT + 1, 1);
	cr_assert(count_expired(0, 100 * HOUR) == 1);
}
