#include "frontend/policy/load_shed.h"

#include <criterion/criterion.h>

#define BODY (32 * MIB)

static struct load_shed shed;
static struct shed_entry entries[2 * MAX_HELD_REQUESTS];
static size_t used;

static void release_all(void)
{
	for (size_t i = 0; i < used; i++)
		load_shed_release(&shed, &entries[i]);
	cr_assert_null(shed.accounts);
	cr_assert_eq(shed.held[SHED_REQUESTS] + shed.held[SHED_BYTES], 0);
}

TestSuite(load_shed, .fini = release_all);

/* The entry that was refused, or NULL. */
static struct shed_entry *enter(uint8_t tenant, enum shed_resource resource, size_t amount)
{
	struct shed_entry *entry = &entries[used++];

	entry->tenant_id[0] = tenant;
	struct shed_entry *victim = load_shed_reserve(&shed, entry, resource, amount);
	if (victim)
		load_shed_release(&shed, victim);
	if (victim && victim != entry)
		cr_assert_null(load_shed_reserve(&shed, entry, resource, amount));
	return victim;
}

Test(load_shed, the_tenant_with_the_most_loses_its_newest_request)
{
	for (size_t i = 0; i < MAX_HELD_REQUESTS; i++)
		cr_assert_null(enter(i < 3000 ? 1 : 2, SHED_REQUESTS, 1));
	cr_assert_eq(enter(3, SHED_REQUESTS, 1), &entries[2999]);
	cr_assert_eq(enter(2, SHED_REQUESTS, 1), &entries[2998]);
	const struct shed_entry *own = &entries[used];
	cr_assert_eq(enter(1, SHED_REQUESTS, 1), own);
	cr_assert_eq(shed.held[SHED_REQUESTS], MAX_HELD_REQUESTS);
}

Test(load_shed, a_running_request_is_never_refused_and_small_ones_pass_it)
{
	for (size_t i = 0; i < MAX_HELD_BYTES / BODY; i++) {
		cr_assert_null(enter(1, SHED_BYTES, BODY));
		load_shed_protect(&entries[i]);
	}
	cr_assert_not_null(enter(1, SHED_BYTES, 1));
	for (uint8_t tenant = 2; tenant < 10; tenant++)
		cr_assert_null(enter(tenant, SHED_BYTES, BODY));
	cr_assert_eq(shed.held[SHED_BYTES], MAX_HELD_BYTES / 4 * 5);
	const struct shed_entry *victim = enter(10, SHED_BYTES, 100);
	cr_assert(victim && victim->tenant_id[0] > 1 && victim->tenant_id[0] < 10);
}

Test(load_shed, a_request_that_holds_no_bytes_is_not_refused_for_them)
{
	cr_assert_null(enter(1, SHED_BYTES, MAX_HELD_BYTES));
	cr_assert_null(enter(1, SHED_REQUESTS, 1));
	cr_assert_eq(enter(2, SHED_BYTES, 1), &entries[0]);
}
