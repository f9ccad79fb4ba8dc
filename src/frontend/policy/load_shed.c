#include "frontend/policy/load_shed.h"

#include <sys/param.h>
#include <utlist.h>

/*
 * Running requests are never refused, and may fill a limit. So a tenant that holds no more than a
 * 32nd of it may go past it, until a quarter more is held in all.
 */
#define SMALL_SHARE 32
#define OVERFLOW_SHARE 4

static const size_t limits[SHED_RESOURCES] = {MAX_HELD_REQUESTS, MAX_HELD_BYTES};

struct shed_account {
	uint8_t tenant_id[TENANT_ID_SIZE];
	size_t entries;
	size_t held[SHED_RESOURCES];
	size_t waiting[SHED_RESOURCES]; /* the part of that which could be refused */
	struct shed_entry *refusable;   /* oldest first */
	UT_hash_handle hh;
};

static void open_entry(struct load_shed *shed, struct shed_entry *entry)
{
	struct shed_account *account;

	HASH_FIND(hh, shed->accounts, entry->tenant_id, TENANT_ID_SIZE, account);
	if (!account) {
		account = xcalloc(1, sizeof(*account));
		memcpy(account->tenant_id, entry->tenant_id, TENANT_ID_SIZE);
		HASH_ADD(hh, shed->accounts, tenant_id, TENANT_ID_SIZE, account);
	}
	account->entries++;
	entry->account = account;
	DL_APPEND(account->refusable, entry);
}

/* The newest waiting request of the tenant that holds the most, if that is more than `least`. */
static struct shed_entry *find_victim(const struct load_shed *shed, enum shed_resource resource,
                                      size_t least)
{
	const struct shed_account *largest = NULL;

	for (const struct shed_account *each = shed->accounts; each; each = each->hh.next) {
		if (each->waiting[resource] && each->held[resource] > least) {
			largest = each;
			least = each->held[resource];
		}
	}
	if (!largest)
		return NULL;
	struct shed_entry *newest = largest->refusable->prev;
	while (!newest->held[resource])
		newest = newest->prev;
	return newest;
}

struct shed_entry *load_shed_reserve(struct load_shed *shed, struct shed_entry *entry,
                                     enum shed_resource resource, size_t amount)
{
	if (!entry->account)
		open_entry(shed, entry);
	struct shed_account *account = entry->account;
	size_t limit = limits[resource];
	size_t own = account->held[resource] + amount, total = shed->held[resource] + amount;

	if (total > limit) {
		bool can_overflow = total <= limit + limit / OVERFLOW_SHARE;
		size_t small = can_overflow ? limit / SMALL_SHARE : 0;
		struct shed_entry *victim = find_victim(shed, resource, MAX(own, small));

		if (victim)
			return victim;
		if (own > small)
			return entry;
	}
	entry->held[resource] += amount;
	account->held[resource] = own;
	account->waiting[resource] += entry->prev ? amount : 0;
	shed->held[resource] = total;
	return NULL;
}

void load_shed_protect(struct shed_entry *entry)
{
	if (!entry->prev)
		return;
	DL_DELETE(entry->account->refusable, entry);
	entry->prev = NULL;
	for (size_t i = 0; i < SHED_RESOURCES; i++)
		entry->account->waiting[i] -= entry->held[i];
}

void load_shed_release(struct load_shed *shed, struct shed_entry *entry)
{
	struct shed_account *account = entry->account;

	if (!account)
		return;
	load_shed_protect(entry);
	for (size_t i = 0; i < SHED_RESOURCES; i++) {
		account->held[i] -= entry->held[i];
		shed->held[i] -= entry->held[i];
		entry->held[i] = 0;
	}
	entry->account = NULL;
	if (--account->entries > 0 || !shed->accounts)
		return;
	HASH_DEL(shed->accounts, account);
	free(account);
}
