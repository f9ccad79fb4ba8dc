#include "catalogue.h"
#include "base/memory.h"
#include "chance.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct sim_host hosts[HOSTS];
struct sim_node nodes[NODES];
struct sim_model models[MODELS] = {
	{.name = "ant"}, {.name = "bee"}, {.name = "cat"}, {.name = "doe"}};
const char *const tenant_names[TENANTS] = {"red", "green", "blue"};
const char *const zones[2] = {"zone=a", "zone=b"};

static struct sim_revision revisions[MAX_REVISIONS];
static size_t revision_count;

void catalogue_invent(void)
{
	uint64_t most_gib = chance_percent(50) ? 12 : 24;

	for (size_t i = 0; i < HOSTS; i++) {
		hosts[i].number = i;
		hosts[i].clock_offset = chance_between(SECOND, 100 * HOUR);
		snprintf(hosts[i].name, sizeof(hosts[i].name), "%c%d", i < WORKERS ? 'w' : 'f',
		         (int)(1 + (i < WORKERS ? i : i - WORKERS)));
	}
	for (size_t i = 0; i < NODES; i++)
		nodes[i] = (struct sim_node){hosts[i].name, zones[i < 2 ? i : chance_below(2)],
		                             (6 + chance_below(most_gib - 5)) * GIB};
	/* The first has the budget of its size, so that it can take a very long load. */
	for (size_t i = 1; i < MODELS; i++)
		if (chance_percent(60))
			models[i].load_timeout = (kvy_duration)(8 + chance_below(8)) * SECOND;
}

size_t node_number(const char *name)
{
	assert(name[0] == 'w' && name[1] >= '1' && name[1] < '1' + NODES && !name[2]);
	return (size_t)(name[1] - '1');
}

size_t model_number(const char *name)
{
	for (size_t i = 0; i < MODELS; i++)
		if (strcmp(models[i].name, name) == 0)
			return i;
	abort();
}

bool node_matches(size_t node, char *const *selector, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (strcmp(selector[i], nodes[node].label) != 0 &&
		    !(strncmp(selector[i], "node=", 5) == 0 &&
		      node_number(selector[i] + 5) == node))
			return false;
	return true;
}

static kvy_duration longest_load(size_t model)
{
	if (!models[model].load_timeout && chance_percent(8))
		return 25 * SECOND;
	return chance_percent(25) ? 6 * SECOND : SECOND;
}

struct sim_revision *revision_invent(size_t model)
{
	if (revision_count == MAX_REVISIONS)
		return NULL;
	struct sim_revision *revision = &revisions[revision_count];

	*revision = (struct sim_revision){.number = revision_count++, .model = model};
	revision->bytes = revision->memory = (2 + chance_below(7)) * GIB;
	revision->chunks = 1 + (unsigned)chance_below(3);
	revision->slots = 1 + (unsigned)chance_below(4);
	revision->load_time = chance_between(200 * MILLISECOND, longest_load(model));
	snprintf(revision->path, sizeof(revision->path), "/models/%s-%zu", models[model].name,
	         revision->number);
	revision->digest = digest_of(revision->path, strlen(revision->path));
	return revision;
}

const struct sim_revision *revision_next(const struct sim_revision *after)
{
	size_t number = after ? after->number + 1 : 0;

	return number < revision_count ? &revisions[number] : NULL;
}

struct sim_revision *revision_at(const char *path)
{
	const char *dash = strrchr(path, '-');

	assert(dash);
	size_t number = strtoul(dash + 1, NULL, 10);

	assert(number < revision_count);
	return &revisions[number];
}

const struct sim_revision *revision_with_digest(const void *digest)
{
	for (size_t i = 0; i < revision_count; i++)
		if (memcmp(revisions[i].digest.bytes, digest, DIGEST_SIZE) == 0)
			return &revisions[i];
	abort();
}

const struct sim_revision *revision_with_spec(ProtobufCBinaryData spec_digest)
{
	if (!spec_digest.len)
		return NULL;
	for (size_t i = 0; i < revision_count; i++)
		if (memcmp(revisions[i].spec_digest.bytes, spec_digest.data, DIGEST_SIZE) == 0)
			return &revisions[i];
	abort();
}

kvy_duration revision_budget(const struct sim_revision *revision)
{
	kvy_duration timeout = models[revision->model].load_timeout;

	return timeout ? timeout : 5 * MINUTE + 20 * SECOND * (kvy_duration)(revision->bytes / GIB);
}
