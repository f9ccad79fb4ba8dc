#include "worker/tenants.h"
#include "base/digest.h"
#include "base/memory.h"
#include "store/store.h"

#include <criterion/criterion.h>

#define TENANTS 8

static struct node_tenants set;
static uint8_t ids[TENANTS][TENANT_ID_SIZE];
static uint8_t key[DIGEST_SIZE];
static char names[TENANTS][2];
static Kvy__Tenant tenants[TENANTS];

static void create(void)
{
	for (int i = 0; i < TENANTS; i++) {
		ids[i][0] = names[i][0] = (char)('a' + i);
		kvy__tenant__init(&tenants[i]);
		tenants[i].id = (ProtobufCBinaryData){TENANT_ID_SIZE, ids[i]};
		tenants[i].name = names[i];
		tenants[i].key_digest = tenants[i].peer_key =
			(ProtobufCBinaryData){DIGEST_SIZE, key};
	}
}

static void destroy(void)
{
	node_tenants_finish(&set);
}

TestSuite(node_tenants, .init = create, .fini = destroy);

/* Each letter is a tenant. */
static enum tenant_update apply(uint64_t revision, uint64_t since, const char *given,
                                const char *removed)
{
	Kvy__TenantTable table = KVY__TENANT_TABLE__INIT;
	Kvy__Tenant *list[TENANTS];
	ProtobufCBinaryData gone[TENANTS];

	table.revision = revision;
	table.since = since;
	table.tenants = list;
	table.removed = gone;
	for (; *given; given++)
		list[table.n_tenants++] = &tenants[*given - 'a'];
	for (; *removed; removed++)
		gone[table.n_removed++] = tenants[*removed - 'a'].id;
	return node_tenants_apply(&set, &table);
}

static void assert_holds(const char *expected)
{
	Kvy__TenantTable table = node_tenants_table(&set);

	cr_assert_eq(table.n_tenants, strlen(expected));
	free(table.tenants);
	for (int i = 0; i < TENANTS; i++) {
		bool held = strchr(expected, 'a' + i) != NULL;

		cr_assert_eq(node_tenants_find(&set, tenants[i].id) != NULL, held, "%c", 'a' + i);
		cr_assert_eq(node_tenants_has_name(&set, names[i]), held, "%c", 'a' + i);
	}
}

Test(node_tenants, a_whole_table_replaces_all)
{
	cr_assert_eq(apply(0, 0, "", ""), TENANTS_APPLIED, "the first counts even when empty");
	apply(1, 0, "abc", "");
	cr_assert_eq(apply(2, 0, "cd", ""), TENANTS_APPLIED);
	assert_holds("cd");
}

Test(node_tenants, changes_add_replace_and_remove)
{
	apply(5, 0, "abc", "");
	tenants[1].epoch = 7;
	cr_assert_eq(apply(9, 5, "bd", "ah"), TENANTS_APPLIED);
	assert_holds("bcd");
	cr_assert_eq(node_tenants_find(&set, tenants[1].id)->epoch, 7);
	cr_assert_eq(set.revision, 9);
}

Test(node_tenants, changes_may_overlap_what_it_has_but_leave_no_gap)
{
	cr_assert_eq(apply(2, 1, "a", ""), TENANTS_GAP);
	cr_assert(!set.received);
	apply(5, 0, "ab", "");
	cr_assert_eq(apply(9, 6, "c", "a"), TENANTS_GAP);
	assert_holds("ab");
	cr_assert_eq(apply(9, 3, "bc", "a"), TENANTS_APPLIED);
	assert_holds("bc");
}

Test(node_tenants, a_late_message_brings_no_removed_tenant_back)
{
	apply(5, 0, "b", "");
	cr_assert_eq(apply(4, 0, "ab", ""), TENANTS_STALE);
	cr_assert_eq(apply(5, 3, "a", ""), TENANTS_STALE);
	assert_holds("b");
}

Test(node_tenants, a_tenant_that_was_removed_and_allowed_again_stays)
{
	apply(5, 0, "a", "");
	apply(7, 5, "a", "a");
	assert_holds("a");
}

Test(node_tenants, a_name_passes_to_a_new_tenant)
{
	apply(5, 0, "a", "");
	tenants[1].name = names[0];
	apply(7, 5, "b", "a");
	cr_assert(node_tenants_has_name(&set, "a"));
	cr_assert_null(node_tenants_find(&set, tenants[0].id));
}

Test(node_tenants, an_unusable_entry_revokes_the_old_one)
{
	apply(5, 0, "ab", "");
	tenants[0].key_digest.len = 0;
	tenants[2].id.len = 3;
	apply(6, 5, "ac", "c");
	assert_holds("b");
}

Test(node_tenants, changes_that_overlook_a_short_lived_tenant_are_refused)
{
	apply(9, 0, "a", "");
	apply(10, 0, "ab", "");
	cr_assert_eq(apply(11, 9, "", ""), TENANTS_GAP);
	cr_assert_eq(apply(12, 9, "c", ""), TENANTS_GAP);
	assert_holds("ab");
	cr_assert_eq(apply(12, 9, "c", "b"), TENANTS_APPLIED);
	assert_holds("ac");
}
