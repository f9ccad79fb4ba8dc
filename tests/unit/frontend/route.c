#include "frontend/policy/route.h"
#include "base/memory.h"
#include "base/resume_hash.h"

#include <criterion/criterion.h>
#include <string.h>

#define NODES 4
#define TEXT 65536
#define SLOW 200 /* tokens a second */
#define FAST 20000

enum {
	RAM = 2,
	DISK = 3
};

static struct directory *directory;
static struct candidate fleet[NODES], *list[NODES];
static struct prefix_hashes prefixes;
static char text[TEXT];

static void report(size_t node, float rate, uint32_t backlog_ms, uint32_t requests)
{
	Kvy__Load load = KVY__LOAD__INIT;

	load.tokens_per_second = rate;
	load.backlog_ms = backlog_ms;
	load.requests = requests;
	load.slots = 4;
	load.request_ms = 20000;
	load.token_bytes = 32 * KIB;
	candidate_hear(&fleet[node], &load, 0);
}

static void create(void)
{
	directory = directory_new();
	prefix_hash_text(&prefixes, &(struct digest){0}, text, TEXT);
	for (uint16_t node = 0; node < NODES; node++) {
		fleet[node] = (struct candidate){.node = node, .name = node * 0x123456789abcdefU};
		list[node] = &fleet[node];
		report(node, FAST, 0, 0);
	}
}

static void destroy(void)
{
	directory_free(directory);
}

TestSuite(router, .init = create, .fini = destroy);

static void hold(uint16_t node, size_t bytes, uint8_t tier)
{
	for (size_t i = 0; i < prefixes.count && prefixes.ends[i] <= bytes; i++)
		directory_note(directory,
		               &(struct directory_entry){prefixes.hashes[i], 0, node, tier});
}

static struct route_result among(size_t serving, kvy_time now)
{
	return route_by_time(&(struct routing){directory, &prefixes, list, serving, NODES, now});
}

static size_t by_time(void)
{
	return among(NODES, 0).index;
}

static size_t by_affinity(void)
{
	return route_by_affinity(&(struct routing){directory, &prefixes, list, NODES, NODES, 0})
	        .index;
}

Test(router, prefers_the_longest_prefix)
{
	hold(1, TEXT / 4, RAM);
	cr_assert(by_time() == 1 && by_affinity() == 1);
	hold(3, TEXT / 2, RAM);
	cr_assert(by_time() == 3 && by_affinity() == 3);
	hold(0, TEXT, RAM);
	cr_assert(by_time() == 0 && by_affinity() == 0);
}

Test(router, prefers_ram_to_disk_and_disk_to_nothing)
{
	hold(2, TEXT, DISK);
	cr_assert_eq(by_time(), 2);
	hold(1, TEXT / 8 * 7, RAM);
	cr_assert_eq(by_time(), 1, "the rest is computed sooner than all is read");
	for (size_t node = 0; node < NODES; node++)
		report(node, SLOW, 0, 0);
	cr_assert_eq(by_time(), 2);
}

Test(router, takes_a_fast_cold_replica_over_a_slow_one_with_most_of_the_prompt)
{
	report(0, SLOW, 0, 0);
	hold(0, TEXT / 4 * 3, RAM);
	cr_assert_neq(by_time(), 0);
	hold(0, TEXT, RAM);
	cr_assert_eq(by_time(), 0);
}

Test(router, waits_for_a_holder_until_a_prefill_elsewhere_is_clearly_quicker)
{
	hold(1, TEXT, RAM);
	report(1, FAST, 1000, 1);
	cr_assert_eq(by_time(), 1);
	report(1, FAST, 5000, 1);
	cr_assert_neq(by_time(), 1);
	cr_assert_eq(among(NODES, 5 * SECOND).index, 1);
	report(1, FAST, 0, 4);
	cr_assert_neq(by_time(), 1, "it has no free slot");
}

Test(router, counts_its_own_requests_before_a_heartbeat_does)
{
	for (int i = 0; i < 2 * NODES; i++) {
		struct route_result verdict = among(NODES, 0);

		candidate_begin_request(&fleet[verdict.index], verdict.prefill, 0);
	}
	for (size_t node = 0; node < NODES; node++)
		cr_assert_eq(fleet[node].own, 2);
	report(0, FAST, 0, 5);
	cr_assert_eq(fleet[0].others, 3);
}

Test(router, counts_on_a_pull_by_the_way_that_leads_to_the_holder)
{
	hold(3, TEXT, RAM);
	fleet[0].pull_rate = 10e9F;
	fleet[1].relay_rate = 10e9F;
	fleet[2].pull_rate = fleet[2].relay_rate = 1e6F;
	cr_assert_eq(among(3, 0).index, 0);
	fleet[3].closed = true;
	cr_assert_eq(among(3, 0).index, 1);
}

static void use_snapshots(void)
{
	Kvy__Load load = KVY__LOAD__INIT;

	load.tokens_per_second = FAST;
	load.token_bytes = 32 * KIB;
	load.snapshots = true;
	for (size_t node = 0; node < NODES; node++)
		candidate_hear(&fleet[node], &load, 0);
}

static void hold_snapshot(uint16_t node, size_t bytes)
{
	for (size_t i = 0; i < prefixes.count; i++)
		if (prefixes.ends[i] == bytes)
			directory_note(directory,
			               &(struct directory_entry){resume_hash(prefixes.hashes[i]), 0,
			                                         node, RAM});
}

Test(router, counts_blocks_only_up_to_the_deepest_snapshot)
{
	use_snapshots();
	hold(0, TEXT, RAM);
	hold(1, TEXT / 4, RAM);
	hold_snapshot(1, TEXT / 4);
	cr_assert_eq(by_time(), 1);
	hold_snapshot(0, TEXT / 8);
	cr_assert_eq(by_time(), 1);
	hold_snapshot(0, TEXT / 2);
	cr_assert_eq(by_time(), 0);
	hold(2, TEXT / 8, RAM);
	hold_snapshot(2, TEXT);
	cr_assert_eq(by_time(), 0, "a snapshot is of no use without the blocks before it");
}

Test(router, expects_no_pull_of_blocks_that_lead_to_no_snapshot)
{
	use_snapshots();
	fleet[0].pull_rate = 10e9F;
	kvy_duration cold = among(1, 0).prefill;
	hold(3, TEXT, RAM);
	cr_assert_eq(among(1, 0).prefill, cold);
	hold_snapshot(3, TEXT);
	cr_assert_lt(among(1, 0).prefill, cold / 4);
}

Test(router, gives_up_affinity_for_a_much_less_busy_replica)
{
	hold(2, TEXT, RAM);
	report(2, 0, 0, 1);
	cr_assert_eq(by_affinity(), 2);
	report(2, 0, 0, 2);
	cr_assert_neq(by_affinity(), 2);
}

Test(router, spreads_new_prompts_though_every_replica_holds_their_start)
{
	size_t timed[NODES] = {0}, affine[NODES] = {0};

	for (uint16_t node = 0; node < NODES; node++)
		hold(node, 1024, RAM);
	for (int i = 0; i < 400; i++) {
		memcpy(text + 1024, &i, sizeof(i));
		prefix_hash_text(&prefixes, &(struct digest){0}, text, 2048);
		timed[by_time()]++;
		affine[by_affinity()]++;
	}
	for (size_t node = 0; node < NODES; node++)
		cr_assert(timed[node] > 60 && affine[node] > 60);
}

Test(router, survives_a_heartbeat_of_nonsense)
{
	const float rates[] = {0, -1, 1e-40F, 1e-37F, 3e38F, __builtin_inff(), __builtin_nanf("")};

	for (size_t i = 0; i < COUNT_OF(rates); i++) {
		report(0, rates[i], UINT32_MAX, UINT32_MAX);
		fleet[0].pull_rate = rates[i];
		hold(0, TEXT / 2, DISK);
		cr_assert_neq(by_time(), 0);
		struct route_result alone = among(1, 0);
		cr_assert(alone.index == 0 && alone.prefill >= 0 && alone.prefill <= HOUR);
	}
}

static size_t shared_marks(const char *first, const char *second, uint8_t second_owner)
{
	const char *contents[] = {first, second};
	struct prefix_hashes both[2];
	size_t count = 0;

	memset(text, 'x', 600);
	for (size_t i = 0; i < 2; i++) {
		json_t *request = json_pack("{s:[{ss ss} {ss s:[{ss} {ss}]}]}", "messages", "role",
		                            "system", "content", text, "role", "user", "content",
		                            "text", contents[i], "text", text);

		prefix_hash_request(&both[i], &(struct digest){{i ? second_owner : 0}}, request);
		json_decref(request);
	}
	while (count < both[0].count && both[0].hashes[count] == both[1].hashes[count])
		count++;
	return count;
}

Test(router, marks_agree_as_far_as_the_text_does_and_for_one_owner_only)
{
	cr_assert_eq(shared_marks("a", "a", 0), 4);
	cr_assert_eq(shared_marks("a", "b", 0), 2);
	cr_assert_eq(shared_marks("a", "a", 1), 0);
}
