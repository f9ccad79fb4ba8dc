#include "records/credentials.h"
#include "../mentions.h"
#include "table.h"

#include <stdio.h>

static struct records records;
static struct credentials credentials;
static struct error error;
static unsigned issued;

static void start(void)
{
	credentials = credentials_count(&records);
}

static void finish(void)
{
	records_finish(&records);
}

TestSuite(credentials, .init = start, .fini = finish);

/* Peer keys come of the count, and workers refuse a table whose revision has fallen. */
static void put(enum record_kind kind, const char *name, const void *value, bool revokes)
{
	const struct credentials before = credentials;

	table_put(&records, kind, name, value, 1);
	credentials = credentials_count(&records);
	cr_assert(credentials.revoked == before.revoked + revokes);
	cr_assert(credentials.revision >= before.revision + revokes);
	cr_assert(credentials.floor >= before.floor &&
	          credentials.floor <= credentials.oldest_edition);
}

static const Kvy__Node *find(const char *name)
{
	return records_value(&records, RECORD_NODE, name, NULL);
}

/* As `node add --replace`, or as `node rm`. */
static bool supersede(char *name, bool removed)
{
	const Kvy__Node *old = find(name);
	bool revokes = old && !old->removed;
	Kvy__Node next = KVY__NODE__INIT;
	char user[16];

	if (revokes && !credentials_may_revoke(&records, &credentials, old, &error))
		return false;
	snprintf(user, sizeof(user), "U%u", ++issued);
	next.name = name;
	next.removed = removed;
	next.nats_user = removed ? "" : user;
	next.edition = removed ? 0 : credentials.edition;
	credentials_supersede(&credentials, old, &next);
	put(RECORD_NODE, name, &next, revokes);
	free(next.revoked);
	free(next.revoked_editions);
	return true;
}

/* A removed node as 0.1.0 stores it, or with an edition, after that many join files. */
static void store_removed(char *name, size_t count, uint64_t edition)
{
	Kvy__Node node = KVY__NODE__INIT;

	node.name = name;
	node.removed = true;
	node.revoked = xcalloc(count, sizeof(*node.revoked));
	node.revoked_editions = xcalloc(count, sizeof(*node.revoked_editions));
	for (; node.n_revoked < count; node.n_revoked++) {
		node.revoked[node.n_revoked] = "U";
		node.revoked_editions[node.n_revoked] = edition;
	}
	node.n_revoked_editions = edition ? count : 0;
	table_put(&records, RECORD_NODE, name, &node, 1);
	credentials = credentials_count(&records);
	free(node.revoked);
	free(node.revoked_editions);
}

static void forget_old(void)
{
	Kvy__RevocationFloor floor = KVY__REVOCATION_FLOOR__INIT;

	if (credentials_raise_floor(&records, &credentials, &floor))
		put(RECORD_FLOOR, FLOOR_RECORD, &floor, false);
	RECORDS_EACH (record, &records, RECORD_NODE) {
		const Kvy__Node *node = record->value;

		if (credentials_is_erasable(&credentials, node))
			put(RECORD_NODE, node->name, NULL, false);
	}
	cr_assert(credentials.erasable == 0);
}

Test(credentials, are_as_in_the_first_release_until_an_edition_is_revoked)
{
	store_removed("old", REVOCATIONS_AN_EDITION - 2, 0);
	cr_assert(supersede("a", false) && supersede("a", true));
	forget_old();
	cr_assert(credentials.edition == 1 && credentials.listed == REVOCATIONS_AN_EDITION - 1);
	cr_assert(find("old") && !records_count(&records, RECORD_FLOOR));
}

Test(credentials, keep_the_edition_that_a_slow_frontend_may_issue)
{
	store_removed("old", 2 * REVOCATIONS_AN_EDITION - 1, 0);
	forget_old();
	cr_assert(credentials.edition == 2 && credentials.floor == 1);
	cr_assert(supersede("a", false) && supersede("a", true));
	forget_old();
	cr_assert(credentials.edition == 3 && credentials.floor == 2 && credentials.listed == 1);
	cr_assert(!find("old") && find("a"));
}

Test(credentials, name_the_node_that_keeps_the_list_full_and_let_it_be_replaced)
{
	cr_assert(supersede("veteran", false));
	store_removed("old", MAX_LISTED_REVOCATIONS, 0);
	cr_assert(supersede("a", false));
	forget_old();
	cr_assert(credentials.floor == 1 && !supersede("a", true));
	assert_mentions(error.message, "node add veteran --replace");
	cr_assert(supersede("veteran", false));
	forget_old();
	cr_assert(credentials.listed == 0 && supersede("a", true));
}

Test(credentials, never_outgrow_a_message)
{
	cr_assert(supersede("veteran", false));
	store_removed("old", MAX_LISTED_REVOCATIONS + SPARE_REVOCATIONS, 1);
	cr_assert(!supersede("veteran", true));
	assert_mentions(error.message, "10240");
}

static bool is_listed(const char *user)
{
	struct words users = {0};

	credentials_list(&records, &users);
	cr_assert(users.count == credentials.listed);
	bool listed = words_contain(users.items, users.count, user);
	words_finish(&users);
	return listed;
}

Test(credentials, stay_bounded_and_refused_under_endless_churn)
{
	struct {
		char user[16];
		uint64_t edition;
	} lost[120];
	unsigned seed = 1;
	char name[16];

	for (size_t round = 0; round < COUNT_OF(lost); round++) {
		snprintf(name, sizeof(name), "bulk%zu", round);
		store_removed(name, 1 + (size_t)rand_r(&seed) % 400, credentials.edition);
		snprintf(name, sizeof(name), "n%zu", round % 5);
		if (!find(name) || find(name)->removed)
			cr_assert(supersede(name, false));
		snprintf(lost[round].user, sizeof(lost->user), "%s", find(name)->nats_user);
		lost[round].edition = find(name)->edition;
		cr_assert(supersede(name, rand_r(&seed) % 2), "%s", error.message);
		if (rand_r(&seed) % 3)
			forget_old();
		size_t probe = (size_t)rand_r(&seed) % (round + 1);
		cr_assert(lost[probe].edition < credentials.floor || is_listed(lost[probe].user));
	}
	cr_assert(credentials.revoked > 2 * MAX_LISTED_REVOCATIONS);
	cr_assert(records_count(&records, RECORD_NODE) < COUNT_OF(lost) / 2);
}
