#include "frontend/policy/copy_target.h"
#include "base/message.h"
#include "fleet.h"

#include <criterion/criterion.h>

#define PAGE ((uint64_t)4096)
#define BLOCKS 6
#define LAYOUT 7
#define OUTCOME(name) KVY__OFFER_RESULT__OUTCOME__##name

/* A chain of four, and one of two. */
static uint32_t parents[BLOCKS] = {0, 1, 2, 3, 0, 5}, sizes[BLOCKS] = {1, 1, 1, 1, 1, 1};
static const uint64_t hints[BLOCKS] = {10, 11, 12, 13, 14, 15};
static Kvy__Offer offer = KVY__OFFER__INIT;
static Kvy__Tenant tenant = KVY__TENANT__INIT;
static struct node *source, *w1, *w2;
static struct copy_choice choice;

static struct node *sized(struct node *node, uint64_t pages)
{
	node->heartbeat->store_bytes = pages * PAGE;
	return node;
}

static void start(void)
{
	fleet_start();
	source = sized(HEAR("w0", {"m1", .phase = READY}), 100);
	w1 = sized(HEAR_EMPTY("w1"), 100);
	w2 = sized(HEAR_EMPTY("w2"), 50);
}

static void finish(void)
{
	copy_choice_finish(&choice);
	fleet_finish();
}

TestSuite(copy_target, .init = start, .fini = finish);

static const struct node *choose(void)
{
	Kvy__ChainSet chains = KVY__CHAIN_SET__INIT;

	chains.parents = parents;
	chains.sizes = sizes;
	chains.n_parents = BLOCKS;
	offer.chains = &chains;
	copy_choice_finish(&choice);
	choice = copy_target_choose(
		&cluster,
		&(struct copy_question){&offer, source, &tenant, {hints, BLOCKS, LAYOUT}});
	return choice.target;
}

static const char *text_of_flags(const bool *flags)
{
	static char text[BLOCKS + 1];

	for (size_t i = 0; i < BLOCKS; i++)
		text[i] = flags[i] ? 'x' : '.';
	return text;
}

static void hold(const struct node *node, const char *blocks)
{
	for (size_t i = 0; i < BLOCKS; i++)
		directory_note(cluster.directory,
		               &(struct directory_entry){hints[i], LAYOUT, node->number,
		                                         blocks[i] == 'x'});
}

static void label(const char *node, char *text)
{
	Kvy__Node member = KVY__NODE__INIT;

	member.name = (char *)node;
	member.labels = &text;
	member.n_labels = 1;
	put(RECORD_NODE, node, NULL, &member);
}

static void remember(const char *node, uint64_t pages, uint32_t failures)
{
	static Kvy__Receiver receiver = KVY__RECEIVER__INIT, *list = &receiver;

	receiver.node = (char *)node;
	receiver.room = pages * PAGE;
	receiver.failures = failures;
	offer.receivers = &list;
	offer.n_receivers = 1;
}

Test(copy_target, has_the_most_room_left)
{
	cr_assert_eq(choose(), w1);
	cr_assert_str_eq(text_of_flags(choice.sent), "xxxxxx");
	cr_assert(choice.outcome == OUTCOME(SETTLED) && choice.cost == BLOCKS * PAGE);
	remember("w1", 49, 0);
	cr_assert_eq(choose(), w2);
}

Test(copy_target, that_is_full_takes_half_of_its_size)
{
	w1->heartbeat->disk_bytes = 100 * PAGE;
	w2->heartbeat->ram_bytes = PAGE;
	cr_assert_eq(choose(), w1);
	cr_assert_eq(choice.receiver.room, 50 * PAGE);
}

Test(copy_target, gets_only_the_chains_that_no_peer_holds_to_their_end)
{
	hold(w1, "x.xxxx");
	hold(w2, "xx....");
	cr_assert_eq(choose(), w2, "it has more of them");
	cr_assert_str_eq(text_of_flags(choice.held), "xx..xx");
	cr_assert_str_eq(text_of_flags(choice.sent), "xxxx..");
	cr_assert_eq(choice.cost, 2 * PAGE);
	hold(w2, "xxxx..");
	cr_assert(!choose() && choice.outcome == OUTCOME(SETTLED));
}

Test(copy_target, is_no_node_that_drains_and_nor_does_that_count_as_a_holder)
{
	hold(w1, "xxxxxx");
	w1->draining = true;
	cr_assert_eq(choose(), w2);
	w2->heartbeat->store_bytes = 0; /* as from 0.1.0 */
	cr_assert(!choose() && choice.outcome == OUTCOME(NO_PEER));
}

Test(copy_target, obeys_the_tenants_selector_and_so_does_a_holder)
{
	tenant.selector = (char *[]){"site=a"};
	tenant.n_selector = 1;
	hold(w1, "xxxxxx");
	cr_assert(!choose() && choice.outcome == OUTCOME(DECLINED));
	cr_assert_not_null(strstr(choice.shortfall, "selector"));
	label("w2", "site=a");
	cr_assert_eq(choose(), w2);
}

Test(copy_target, prefers_a_replica_to_a_label_and_that_to_room)
{
	label("w0", "site=a");
	label("w2", "site=a");
	cr_assert_eq(choose(), w2);
	sized(HEAR("w3", {"n1", .phase = READY}), 10);
	const struct node *serving = sized(HEAR("w4", {"m1", .phase = READY}), 10);
	cr_assert_eq(choose(), serving);
	serving->heartbeat->replicas[0]->load->layout = 9;
	cr_assert_eq(choose(), w2, "that replica could not use the blocks");
}

Test(copy_target, gains_nothing_by_a_replica_that_only_prefills)
{
	struct error error;

	cr_assert(add_model("m1", 1, &error));
	const struct node *prefiller = sized(HEAR("w3", {"m1", .phase = READY}), 10);
	cr_assert_eq(choose(), prefiller);
	prefiller->heartbeat->resources->runs_llama_server = true;
	Kvy__Policy *policy = model("m")->policy, before = *policy;
	policy->prefill_selector = (char *[]){"w3"};
	policy->n_prefill_selector = 1;
	policy->prefill_only = true;
	cr_expect_eq(choose(), w1);
	*policy = before;
}

Test(copy_target, takes_half_of_a_tenants_quota_and_leaves_its_room_to_other_tenants)
{
	tenant.name = "t";
	tenant.max_bytes = 8 * PAGE;
	cr_assert_eq(choose(), w1);
	cr_assert_str_eq(text_of_flags(choice.sent), "xxxx..");
	cr_assert_eq(choice.receiver.room, 100 * PAGE);
	remember("w1/t", 0, 0);
	cr_assert_eq(choose(), w2);
	w2->online = false;
	cr_assert(!choose() && choice.outcome == OUTCOME(DECLINED));
	tenant.name = "other";
	cr_assert_eq(choose(), w1);
}

Test(copy_target, that_has_failed_comes_last_and_then_not_at_all)
{
	remember("w1", 100, 1);
	cr_assert_eq(choose(), w2);
	w2->online = false;
	cr_assert_eq(choose(), w1);
	remember("w1", 100, MAX_COPY_FAILURES);
	cr_assert(!choose() && choice.outcome == OUTCOME(NO_PEER));
}

Test(copy_target, takes_the_beginning_of_what_fits_nowhere)
{
	sized(w1, 2);
	sized(w2, 3);
	cr_assert_eq(choose(), w2);
	cr_assert_str_eq(text_of_flags(choice.sent), "xxx...");
	cr_assert_eq(choice.outcome, OUTCOME(DECLINED));
	hold(w2, "xxx...");
	remember("w2", 0, 0);
	cr_assert_null(choose(), "w1 would only get the same beginning");
}

Test(copy_target, of_a_second_copy_has_room_in_its_share)
{
	offer.reason = KVY__COPY_ORDER__REASON__SECOND_COPY;
	cr_assert(!choose() && choice.outcome == OUTCOME(NO_PEER));
	w2->heartbeat->second_copy_room = BLOCKS * PAGE;
	cr_assert_eq(choose(), w2);
}
