#include "worker/engines/orders.h"
#include "../mentions.h"
#include "base/digest.h"
#include "base/memory.h"

#define PHASE(name) KVY__REPLICA__PHASE__##name

enum spec_name {
	NONE,
	OLD,
	NEW,
	OTHER,
};

static uint8_t digests[][DIGEST_SIZE] = {{NONE}, {OLD}, {NEW}, {OTHER}};
static Kvy__Resources resources = KVY__RESOURCES__INIT;
static Kvy__ModelSpec spec = KVY__MODEL_SPEC__INIT;
static Kvy__Policy policy = KVY__POLICY__INIT;
static Kvy__Budget budget = KVY__BUDGET__INIT;
static Kvy__Model model = KVY__MODEL__INIT;
static Kvy__Order order = KVY__ORDER__INIT;
static Kvy__Replica replicas[MAX_KEPT_REPLICAS];
static struct replica_list list;
static struct replica_room room;
static struct error error;

static ProtobufCBinaryData digest(enum spec_name name)
{
	return (ProtobufCBinaryData){name ? DIGEST_SIZE : 0, digests[name]};
}

static void ask_for(enum spec_name wanted, enum spec_name previous)
{
	model.spec_digest = digest(wanted);
	model.previous_digest = digest(previous);
}

static void create(void)
{
	resources.memory = 10 * GIB;
	resources.has_builtin = true;
	spec.memory = 4 * GIB;
	model.spec = &spec;
	model.policy = &policy;
	order.model = "m";
	order.revision = 7;
	order.load = &model;
	order.budget = &budget;
	ask_for(NEW, NONE);
}

TestSuite(orders, .init = create);

static Kvy__Replica *add(enum spec_name name, Kvy__Replica__Phase phase, uint64_t memory)
{
	Kvy__Replica *replica = list.items[list.count] = &replicas[list.count];

	list.count++;
	kvy__replica__init(replica);
	replica->model = name == OTHER ? "other" : "M";
	replica->spec_digest = digest(name);
	replica->order_revision = order.revision;
	replica->phase = phase;
	replica->memory = memory;
	return replica;
}

static void add_others(size_t count, Kvy__Replica__Phase phase)
{
	while (count-- > 0)
		add(OTHER, phase, 0);
}

static bool finds_room(void)
{
	return order_find_room(&order, &resources, NULL, &list, &room, &error);
}

Test(orders, an_update_keeps_the_old_replica_until_an_order_no_longer_names_it)
{
	const Kvy__Replica *old = add(OLD, PHASE(READY), 0), *new = add(NEW, PHASE(LOADING), 0);

	ask_for(NEW, OLD);
	cr_assert(!order_displaces(&order, old) && !order_adopts(&order, old));
	cr_assert(order_adopts(&order, new));
	ask_for(NEW, NONE);
	cr_assert(order_displaces(&order, old) && order_adopts(&order, new));
}

Test(orders, a_halt_goes_back_to_the_old_replica_without_loading_it_again)
{
	const Kvy__Replica *old = add(OLD, PHASE(READY), 0), *new = add(NEW, PHASE(FAILED), 0);

	ask_for(OLD, NONE);
	cr_assert(order_adopts(&order, old) && order_displaces(&order, new));
}

Test(orders, only_a_newer_order_retries_a_failure)
{
	const Kvy__Replica *failed = add(NEW, PHASE(FAILED), 0);

	cr_assert(order_adopts(&order, failed) && !order_displaces(&order, failed));
	order.revision++;
	cr_assert(!order_adopts(&order, failed) && order_displaces(&order, failed));
}

Test(orders, a_replica_that_is_stopping_is_not_adopted)
{
	cr_assert(!order_adopts(&order, add(NEW, PHASE(STOPPING), 0)));
}

Test(orders, an_unload_ends_every_revision_of_its_model_and_no_other)
{
	order.load = NULL;
	cr_assert(order_displaces(&order, add(OLD, PHASE(READY), 0)));
	cr_assert(order_displaces(&order, add(NEW, PHASE(STAGING), 0)));
	cr_assert(!order_displaces(&order, add(OTHER, PHASE(READY), 0)));
}

Test(orders, an_update_needs_room_for_both_unless_it_is_in_place)
{
	Kvy__Replica *old = add(OLD, PHASE(READY), 6 * GIB);

	ask_for(NEW, OLD);
	cr_assert(finds_room() && !room.needs_freed_room);
	old->memory++;
	cr_assert(!finds_room());
	assert_mentions(error.message, "of memory free");
	ask_for(NEW, NONE);
	cr_assert(finds_room() && room.needs_freed_room);
}

Test(orders, waits_for_the_memory_of_a_stopping_replica_but_not_of_a_failed_one)
{
	Kvy__Replica *other = add(OTHER, PHASE(STOPPING), 10 * GIB);

	cr_assert(finds_room() && room.needs_freed_room);
	other->phase = PHASE(FAILED);
	cr_assert(finds_room() && !room.needs_freed_room);
}

Test(orders, the_limit_counts_only_replicas_that_stay)
{
	add_others(MAX_REPLICAS - 1, PHASE(READY));
	add_others(10, PHASE(FAILED));
	add_others(10, PHASE(STOPPING));
	cr_assert(finds_room());
	add(OLD, PHASE(READY), 0);
	cr_assert(finds_room(), "it takes the place of the old revision");
	ask_for(NEW, OLD);
	cr_assert(!finds_room());
	assert_mentions(error.message, "limit of 128 models");
}

Test(orders, stopping_replicas_have_a_limit_too)
{
	add_others(MAX_KEPT_REPLICAS - 1, PHASE(STOPPING));
	cr_assert(finds_room());
	add_others(1, PHASE(STOPPING));
	cr_assert(!finds_room());
	assert_mentions(error.message, "256 engines that have yet to stop");
}

Test(orders, a_heartbeat_leaves_out_failed_replicas_then_stopping_ones_and_no_live_one)
{
	add_others(3, PHASE(STOPPING));
	add_others(2, PHASE(FAILED));
	add_others(MAX_REPLICAS - 5, PHASE(READY));
	replica_list_trim(&list);
	cr_assert_eq(list.count, MAX_REPLICAS);
	cr_assert_eq(list.items[3]->phase, PHASE(FAILED));

	add_others(4, PHASE(LOADING));
	replica_list_trim(&list);
	cr_assert_eq(list.count, MAX_REPLICAS);
	cr_assert_eq(list.items[0], &replicas[2]);
	for (size_t i = 1; i < list.count; i++)
		cr_assert_eq(list.items[i], &replicas[i + 4]);
}

Test(orders, a_load_needs_its_budget_and_a_whole_digest)
{
	cr_assert(order_is_valid(&order));
	model.spec_digest.len--;
	cr_assert(!order_is_valid(&order));
	model.spec_digest.len++;
	order.budget = NULL;
	cr_assert(!order_is_valid(&order));
	order.load = NULL;
	cr_assert(order_is_valid(&order));
}
