#include "records/tombstones.h"

static int compare_records(const void *left, const void *right)
{
	const struct record *a = *(struct record *const *)left;
	const struct record *b = *(struct record *const *)right;

	if (!a->value != !b->value)
		return a->value ? 1 : -1;
	return (a->revision > b->revision) - (a->revision < b->revision);
}

static struct record_list list_sorted(const struct records *records, bool with_values)
{
	struct record_list list = {
		.items = xcalloc(records_count_keys(records) + 1, sizeof(struct record *))};

	for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++)
		for (struct record *each = records->tables[kind]; each; each = each->hh.next)
			if (each->revision && (with_values || !each->value))
				list.items[list.count++] = each;
	qsort(list.items, list.count, sizeof(struct record *), compare_records);
	return list;
}

struct record_list tombstones_expired(const struct records *records, kvy_time opened, kvy_time now)
{
	struct record_list list = list_sorted(records, false);
	size_t surplus = list.count > TOMBSTONES_KEPT ? list.count - TOMBSTONES_KEPT : 0;

	list.count = 0;
	for (size_t i = 0; i < surplus; i++) {
		struct record *record = list.items[i];
		kvy_time known = record->changed ? record->changed : opened;

		if (now - known >= TOMBSTONE_LIFETIME &&
		    record->revision < records_revision(records, record->kind))
			list.items[list.count++] = record;
	}
	return list;
}

struct record_list tombstones_then_values(const struct records *records)
{
	return list_sorted(records, true);
}
