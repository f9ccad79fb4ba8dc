/* A broken rule of locks or references ends the program, before it can hang or corrupt it. */
#include "expect.h"
#include "store/internal.h"

#include <signal.h>

static const struct block first = {.id = 1, .size = 14};
static const struct block second = {.id = 2, .size = 14, .follows = true};

/* The entry of `second`, whose parent lies in another shard. A pin keeps it. */
static struct store_entry *entry;
static struct store_pin *pin;

static void pin_a_child(void)
{
	start(MIB, 0);
	expect(rig_put(&rig, first, NULL), KVY_OK);
	expect(rig_put(&rig, second, NULL), KVY_OK);
	expect(rig_pin(&rig, second, 0, &pin), KVY_OK);
	entry = pin->entry;
	cr_assert_neq(entry_shard(rig.store, entry), entry_shard(rig.store, entry->parent));
}

TestSuite(rules, .init = pin_a_child);

Test(rules, a_locked_entry_has_its_own_shard_and_its_parents)
{
	entry_lock(rig.store, entry);
	cr_assert(entry_is_locked(rig.store, entry));
	entry_ref(rig.store, entry->parent);
	entry_unref_unchanged(rig.store, entry->parent);
	entry_unlock(rig.store, entry);
	cr_assert(no_shard_is_locked() && !entry_is_locked(rig.store, entry));
	store_release(rig.store, pin);
	finish();
}

Test(rules, a_reference_needs_the_entrys_shard, .signal = SIGABRT)
{
	shard_lock(entry_shard(rig.store, entry->parent));
	entry_ref(rig.store, entry);
}

Test(rules, an_update_needs_the_parents_shard, .signal = SIGABRT)
{
	shard_lock(entry_shard(rig.store, entry));
	entry_update(rig.store, entry);
}

Test(rules, a_reference_is_given_up_only_once, .signal = SIGABRT)
{
	entry_lock(rig.store, entry);
	entry_unref(rig.store, entry);
	entry_unref(rig.store, entry);
}

Test(rules, a_second_shard_is_locked_only_in_order, .signal = SIGABRT)
{
	shard_lock(&rig.store->shards[1]);
	shard_lock(&rig.store->shards[0]);
}

static void call_back(void *context, UNUSED const struct store_event *event)
{
	store_usage(context);
}

Test(rules, a_watcher_may_not_call_the_store, .signal = SIGABRT, .timeout = 60)
{
	rig.store->config.changed = call_back;
	rig.store->config.context = rig.store;
	rig_put(&rig, (struct block){.id = 3, .size = 14}, NULL);
}
