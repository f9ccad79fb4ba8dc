#include "download/collection.h"

#include <criterion/criterion.h>

#define NOW 1000000

static struct cached_download entries[] = {
	{{"a"}, 10, NOW - 30, .is_whole = true, .is_referenced = true},
	{{"b"}, 10, NOW - 20, .is_whole = true, .is_referenced = true},
	{{"l"}, 10, 0, .is_leased = true},
	{{"o"}, 10, NOW - UNUSED_DOWNLOAD_SECONDS - 1, .is_whole = true},
	{{"p"}, 10, NOW, .is_whole = false},
	{{"u"}, 10, NOW - 10, .is_whole = true},
};

/* The keys that are evicted, in the alphabet's order. */
static const char *evicted(uint64_t budget, uint64_t shortfall, enum collection_result expected)
{
	static char keys[COUNT_OF(entries) + 1];
	const struct collection_demand demand = {budget, 10, shortfall, NOW};
	char *end = keys;

	cr_assert_eq(collection_plan(entries, COUNT_OF(entries), &demand), expected);
	for (const char *key = "ablopu"; *key; key++)
		for (size_t i = 0; i < COUNT_OF(entries); i++)
			if (entries[i].is_evicted && entries[i].key.text[0] == *key)
				*end++ = *key;
	*end = '\0';
	return keys;
}

Test(collection, with_no_budget_only_old_and_partial_leftovers_go)
{
	cr_assert_str_eq(evicted(0, 0, COLLECTION_FITS), "op");
}

Test(collection, the_budget_takes_unused_files_before_the_oldest_model)
{
	cr_assert_str_eq(evicted(50, 0, COLLECTION_FITS), "op");
	cr_assert_str_eq(evicted(49, 0, COLLECTION_FITS), "opu");
	cr_assert_str_eq(evicted(30, 0, COLLECTION_FITS), "aopu");
	cr_assert_str_eq(evicted(19, 0, COLLECTION_OVER_BUDGET), "op");
}

Test(collection, a_full_disk_never_costs_a_model_its_files)
{
	cr_assert_str_eq(evicted(0, 30, COLLECTION_FITS), "opu");
	cr_assert_str_eq(evicted(0, 31, COLLECTION_DISK_FULL), "op");
}
