#include "records/credentials.h"

#include <sys/param.h>

#define FIRST_EDITION 1

static uint64_t edition_of(const Kvy__Node *node)
{
	return MAX(node->edition, FIRST_EDITION);
}

static uint64_t revoked_edition(const Kvy__Node *node, size_t i)
{
	return i < node->n_revoked_editions ? node->revoked_editions[i] : FIRST_EDITION;
}

static size_t count_from(const Kvy__Node *node, uint64_t floor)
{
	size_t count = 0;

	for (size_t i = 0; i < node->n_revoked; i++)
		count += revoked_edition(node, i) >= floor;
	return count;
}

static struct credentials read_floor(const struct records *records)
{
	const struct record *record = records_find(records, RECORD_FLOOR, FLOOR_RECORD, NULL);
	const Kvy__RevocationFloor *floor = record ? record->value : NULL;

	if (!floor)
		return (struct credentials){.floor = FIRST_EDITION};
	return (struct credentials){
		.revoked = floor->forgotten, .revision = record->revision, .floor = floor->edition};
}

struct credentials credentials_count(const struct records *records)
{
	struct credentials credentials = read_floor(records);

	credentials.oldest_edition = UINT64_MAX;
	RECORDS_EACH (record, records, RECORD_NODE) {
		const Kvy__Node *node = record->value;
		size_t listed = count_from(node, credentials.floor);

		credentials.listed += listed;
		credentials.erasable += credentials_is_erasable(&credentials, node);
		if (listed)
			credentials.revision = MAX(credentials.revision, record->revision);
		if (!node->removed)
			credentials.oldest_edition =
				MIN(credentials.oldest_edition, edition_of(node));
	}
	credentials.revoked += credentials.listed;
	credentials.edition = FIRST_EDITION + credentials.revoked / REVOCATIONS_AN_EDITION;
	return credentials;
}

void credentials_list(const struct records *records, struct words *users)
{
	uint64_t floor = read_floor(records).floor;

	RECORDS_EACH (record, records, RECORD_NODE) {
		const Kvy__Node *node = record->value;

		for (size_t i = 0; i < node->n_revoked; i++)
			if (revoked_edition(node, i) >= floor)
				words_add(users, xstrdup(node->revoked[i]));
	}
}

bool credentials_raise_floor(const struct records *records, const struct credentials *credentials,
                             Kvy__RevocationFloor *next)
{
	/* A frontend that is a moment behind still issues the edition before. */
	next->edition = MIN(credentials->oldest_edition, credentials->edition - 1);
	if (next->edition <= credentials->floor)
		return false;
	next->forgotten = credentials->revoked;
	RECORDS_EACH (record, records, RECORD_NODE)
		next->forgotten -= count_from(record->value, next->edition);
	return true;
}

bool credentials_is_erasable(const struct credentials *credentials, const Kvy__Node *node)
{
	return node->removed && count_from(node, credentials->floor) == 0;
}

static const char *name_oldest(const struct records *records, uint64_t edition)
{
	RECORDS_EACH (record, records, RECORD_NODE) {
		const Kvy__Node *node = record->value;

		if (!node->removed && edition_of(node) == edition)
			return node->name;
	}
	return "";
}

bool credentials_may_revoke(const struct records *records, const struct credentials *credentials,
                            const Kvy__Node *node, struct error *error)
{
	bool is_oldest = edition_of(node) == credentials->oldest_edition;

	if (credentials->listed < MAX_LISTED_REVOCATIONS + (is_oldest ? SPARE_REVOCATIONS : 0))
		return true;
	if (is_oldest)
		return fail(error, "the cluster has its limit of %d revoked credentials",
		            MAX_LISTED_REVOCATIONS + SPARE_REVOCATIONS);
	const char *oldest = name_oldest(records, credentials->oldest_edition);
	return fail(
		error,
		"the cluster has its limit of %d revoked credentials, and can forget none while "
		"node %s has a join file that old; remove that node first, or run `kvyard node "
		"add %s --replace`",
		MAX_LISTED_REVOCATIONS, oldest, oldest);
}

static void add_revocation(Kvy__Node *node, char *user, uint64_t edition)
{
	node->revoked[node->n_revoked++] = user;
	node->revoked_editions[node->n_revoked_editions++] = edition;
}

void credentials_supersede(const struct credentials *credentials, const Kvy__Node *old,
                           Kvy__Node *next)
{
	size_t room = old ? old->n_revoked + 1 : 1;

	next->revoked = xcalloc(room, sizeof(*next->revoked));
	next->revoked_editions = xcalloc(room, sizeof(*next->revoked_editions));
	for (size_t i = 0; old && i < old->n_revoked; i++)
		if (revoked_edition(old, i) >= credentials->floor)
			add_revocation(next, old->revoked[i], revoked_edition(old, i));
	/* Never below the floor, or the count would stand still, and with it the peer keys. */
	if (old && !old->removed)
		add_revocation(next, old->nats_user, MAX(edition_of(old), credentials->floor));
}
