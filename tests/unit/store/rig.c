#include "rig.h"
#include "base/file.h"
#include "base/text.h"
#include "block/checksum.h"

#include <glob.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

struct wait {
	sem_t over;
	kvy_status status;
};

static _Noreturn void die(const char *reason)
{
	fprintf(stderr, "%s\n", reason);
	abort();
}

static void wake(void *context, kvy_status status)
{
	struct wait *wait = context;

	wait->status = status;
	sem_post(&wait->over);
}

static struct store_waiter begin_wait(struct wait *wait)
{
	sem_init(&wait->over, 0, 0);
	return (struct store_waiter){wake, wait};
}

static kvy_status end_wait(struct wait *wait, kvy_status status, bool later)
{
	if (status == KVY_OK && later) {
		while (sem_wait(&wait->over) != 0)
			continue;
		status = wait->status;
	}
	sem_destroy(&wait->over);
	return status;
}

struct store_owner rig_owner(uint8_t tenant, uint64_t epoch)
{
	return (struct store_owner){{'t', tenant}, epoch};
}

struct block_name rig_name(struct block block)
{
	uint32_t key[] = {block.id, block.tenant};

	return (struct block_name){digest_of(key, sizeof(key)), {{'l', block.layout}}};
}

char *rig_make_folder(void)
{
	const char *parent = getenv("TMPDIR");
	char *path = xformat("%s/kvyard-store-XXXXXX", parent ? parent : "/tmp");

	if (!mkdtemp(path))
		die("cannot make a temporary folder");
	return path;
}

void rig_open(struct store_rig *rig)
{
	struct error error;

	store_destroy(rig->store);
	if (rig->config.disk_budget && !rig->config.directory)
		rig->config.directory = rig_make_folder();
	rig->store = store_create(&rig->config, &error);
	if (!rig->store)
		die(error.message);
}

void rig_set_tenants(struct store_rig *rig, const struct store_tenant_limits *tenants, size_t count)
{
	store_set_tenants(rig->store, ++rig->revision, tenants, count);
	AWAIT(store_tenants_settled(rig->store) == rig->revision);
}

void rig_start(struct store_rig *rig)
{
	struct store_tenant_limits tenants[] = {
		{.owner = rig_owner(0, 0)}, {.owner = rig_owner(1, 0)}, {.owner = rig_owner(2, 0)}};

	rig_open(rig);
	rig_set_tenants(rig, tenants, COUNT_OF(tenants));
}

void rig_finish(struct store_rig *rig)
{
	store_destroy(rig->store);
	if (rig->config.directory)
		directory_remove(rig->config.directory);
	free((char *)rig->config.directory);
	*rig = (struct store_rig){0};
}

/* Writes the block's bytes into a span, or compares them with it. */
static bool trace_bytes(struct block block, struct store_span span, bool writing, uint32_t *crc)
{
	struct block_name name = rig_name(block);
	uint64_t page[PAGE / sizeof(uint64_t)];
	uint64_t salt =
		(uint64_t)block.id << 32 | block.tenant << 16 | block.layout << 8 | block.version;
	size_t total = 0;

	*crc = checksum_begin(&name);
	for (size_t i = 0; i < COUNT_OF(page); i++)
		page[i] = (salt + 1) * (2 * i + 0x9e3779b97f4a7c15U);
	for (size_t i = 0; i < span.count; i++)
		for (size_t offset = 0; offset < span.runs[i].iov_len; offset += PAGE) {
			uint8_t *at = (uint8_t *)span.runs[i].iov_base + offset;
			size_t left = span.runs[i].iov_len - offset;
			size_t length = left < PAGE ? left : PAGE;

			page[0]++;
			if (writing)
				memcpy(at, page, length);
			else if (memcmp(at, page, length) != 0)
				return false;
			*crc = checksum_extend(*crc, page, length);
			total += length;
		}
	return total == block.size && span.size == block.size;
}

kvy_status rig_reserve(struct store_rig *rig, struct block block, struct store_write **write)
{
	struct store_owner owner = rig_owner(block.tenant, block.epoch);
	struct block_name name = rig_name(block);

	block.id--;

	struct block_name parent = rig_name(block);

	return store_reserve(rig->store, &owner, &name, block.follows ? &parent.key : NULL,
	                     block.size, write);
}

kvy_status rig_commit(struct store_rig *rig, struct block block, struct store_write *write,
                      uint64_t *generation)
{
	struct wait wait;
	struct store_waiter waiter = begin_wait(&wait);
	uint64_t ignored;
	uint32_t crc;
	bool later;

	if (!trace_bytes(block, store_write_payload(write), true, &crc))
		die("a reservation has the wrong size");

	kvy_status status = store_commit(rig->store, write, crc, block.durable, &waiter,
	                                 generation ? generation : &ignored, &later);

	return end_wait(&wait, status, later);
}

kvy_status rig_put(struct store_rig *rig, struct block block, uint64_t *generation)
{
	struct store_write *write;
	kvy_status status = rig_reserve(rig, block, &write);

	return status == KVY_OK ? rig_commit(rig, block, write, generation) : status;
}

kvy_status rig_lookup(struct store_rig *rig, struct block block, uint64_t *generation)
{
	struct store_owner owner = rig_owner(block.tenant, block.epoch);
	struct block_name name = rig_name(block);
	struct store_hit hit;
	kvy_status status = store_lookup(rig->store, &owner, &name, &hit);

	if (status == KVY_OK && generation)
		*generation = hit.generation;
	return status;
}

kvy_status rig_pin(struct store_rig *rig, struct block block, uint64_t generation,
                   struct store_pin **pin)
{
	struct store_owner owner = rig_owner(block.tenant, block.epoch);
	struct block_name name = rig_name(block);
	struct wait wait;
	struct store_waiter waiter = begin_wait(&wait);
	bool later;
	kvy_status pinned =
		store_acquire(rig->store, &owner, &name, generation, &waiter, pin, &later);
	kvy_status status = end_wait(&wait, pinned, later);

	if (pinned == KVY_OK && status != KVY_OK) {
		if (store_pin_payload(*pin).size)
			die("a failed read has a payload");
		store_release(rig->store, *pin);
	}
	return status;
}

void rig_read_ahead(struct store_rig *rig, struct block block)
{
	struct store_owner owner = rig_owner(block.tenant, block.epoch);
	struct block_name name = rig_name(block);

	store_read_ahead(rig->store, &owner, &name, 0);
}

bool rig_matches(const struct store_pin *pin, struct block block)
{
	uint32_t crc;

	return trace_bytes(block, store_pin_payload(pin), false, &crc) &&
	       crc == store_pin_checksum(pin);
}

kvy_status rig_get(struct store_rig *rig, struct block block, uint64_t generation)
{
	struct store_pin *pin;
	kvy_status status = rig_pin(rig, block, generation, &pin);

	if (status != KVY_OK)
		return status;
	if (!rig_matches(pin, block))
		die("a hit returned the wrong bytes");
	store_release(rig->store, pin);
	return KVY_OK;
}

kvy_status rig_invalidate(struct store_rig *rig, struct block block)
{
	struct store_owner owner = rig_owner(block.tenant, block.epoch);
	struct block_name name = rig_name(block);

	return store_invalidate(rig->store, &owner, &name, 0);
}

static glob_t find_files(struct store_rig *rig, const char *name)
{
	char *pattern = xformat("%s/*/%s*", rig->config.directory, name);
	glob_t found = {0};

	glob(pattern, GLOB_NOSORT, NULL, &found);
	free(pattern);
	return found;
}

char *rig_file(struct store_rig *rig, struct block block)
{
	struct block_name name = rig_name(block);
	char *key = text_hex(&name.key, DIGEST_SIZE);
	glob_t found = find_files(rig, key);
	char *path = found.gl_pathc ? xstrdup(found.gl_pathv[0]) : NULL;

	globfree(&found);
	free(key);
	return path;
}

size_t rig_count_files(struct store_rig *rig)
{
	glob_t found = find_files(rig, "");
	size_t count = found.gl_pathc;

	globfree(&found);
	return count;
}

enum store_tier rig_tier(struct store_rig *rig, struct block block)
{
	struct block_name name = rig_name(block);
	uint64_t hint = block_hint(rig_owner(block.tenant, 0).tenant_id, &name.key);
	struct store_event event;

	for (uint64_t cursor = 0; store_dump(rig->store, &cursor, &event, 1);)
		if (event.hint == hint && event.layout == block_layout_tag(&name.layout))
			return event.tier;
	return TIER_NONE;
}

void rig_pause(kvy_time *since)
{
	if (!*since)
		*since = clock_now();
	if (clock_now() - *since > MINUTE)
		die("a condition did not come true within a minute");
	usleep(200);
}

uint32_t rig_random(uint64_t *state, uint32_t bound)
{
	*state ^= *state >> 12;
	*state ^= *state << 25;
	*state ^= *state >> 27;
	return (*state * 0x2545f4914f6cdd1dU >> 32) % bound;
}
