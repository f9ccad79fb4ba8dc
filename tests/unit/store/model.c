/*
 * Random operations against an array that says what each name holds. With room for everything the
 * two must agree exactly. When room is short a block may vanish, but never change or come back.
 */
#include "expect.h"
#include "faults.h"

#include <errno.h>
#include <unistd.h>

#define TENANTS 2
#define IDS 12
#define LAYOUTS 2
#define SLOTS (TENANTS * IDS * LAYOUTS)
#define HANDLES 4
#define STEPS 1500

struct slot {
	struct block block;
	uint64_t generation; /* 0 when nothing is held */
	bool durable;
	bool quarantined;
	_Atomic enum store_tier announced;
	uint64_t hint;
};

static struct slot slots[SLOTS];
static uint64_t epochs[TENANTS];
static uint64_t seed;
static bool tight;
static unsigned hits, failures;

static struct {
	struct store_write *write;
	struct slot *slot;
	struct block block;
} writes[HANDLES];

static struct {
	struct store_pin *pin;
	struct block block;
} pins[HANDLES];

static uint32_t roll(uint32_t bound)
{
	return rig_random(&seed, bound);
}

static void note_change(UNUSED void *context, const struct store_event *event)
{
	for (size_t i = 0; i < SLOTS; i++)
		if (slots[i].hint == event->hint && i % LAYOUTS == (event->layout >> 8 & 0xff))
			slots[i].announced = event->tier;
}

static struct block address_of(const struct slot *slot)
{
	size_t index = slot - slots;
	uint8_t tenant = index / LAYOUTS / IDS;
	uint32_t id = index / LAYOUTS % IDS;

	return (struct block){id, .tenant = tenant, .epoch = epochs[tenant],
	                      .layout = index % LAYOUTS, .follows = id % 4};
}

static void forget(struct slot *slot)
{
	slot->generation = 0;
	slot->durable = slot->quarantined = false;
}

static bool is_being_written(const struct slot *slot)
{
	for (size_t i = 0; i < HANDLES; i++)
		if (writes[i].write && writes[i].slot == slot &&
		    writes[i].block.epoch == address_of(slot).epoch)
			return true;
	return false;
}

static kvy_status predict(const struct slot *slot)
{
	struct block address = address_of(slot);

	if (slot->generation)
		return KVY_OK;
	if (is_being_written(slot))
		return KVY_MISS_NOT_COMMITTED;
	if (slot->quarantined)
		return KVY_MISS_QUARANTINED;
	for (size_t i = 0; i < HANDLES; i++)
		if (pins[i].pin && pins[i].block.id == address.id &&
		    pins[i].block.tenant == address.tenant &&
		    pins[i].block.epoch == address.epoch && pins[i].block.layout == address.layout)
			return KVY_MISS_EVICTING;
	return slots[(slot - slots) ^ 1].generation ? KVY_MISS_INCOMPATIBLE : KVY_MISS_ABSENT;
}

static void check(struct slot *slot)
{
	uint64_t generation = 0;
	kvy_status status = rig_lookup(&rig, address_of(slot), &generation);

	if (tight && status != KVY_OK)
		slot->generation = 0;
	if (generation != slot->generation)
		cr_assert_fail("slot %td has the wrong generation", slot - slots);
	/* Writeback is a reader too, which the model does not see. */
	if (!tight && status == KVY_MISS_EVICTING)
		AWAIT(rig_lookup(&rig, address_of(slot), NULL) == predict(slot));
	else if (!tight)
		expect(status, predict(slot));
}

static void arm_fault(void)
{
	const enum system_call calls[] = {CALL_WRITEV, CALL_FSYNC, CALL_RENAMEAT};
	enum system_call call = calls[roll(COUNT_OF(calls))];

	fault_arm(call, call == CALL_FSYNC ? (int)roll(2) : 0, 1, roll(2) ? EIO : ENOSPC);
}

static void commit(struct slot *slot, struct block block, struct store_write *write)
{
	bool faulty = block.durable && roll(3) == 0;
	uint64_t generation;

	if (faulty)
		arm_fault();

	kvy_status status = rig_commit(&rig, block, write, &generation);

	faults_clear();
	if (block.epoch != epochs[block.tenant]) {
		expect(status, KVY_UNAUTHORIZED);
	} else if (status != KVY_OK) {
		cr_assert(status == KVY_NO_SPACE ? faulty || tight
		                                 : faulty && status == KVY_IO_ERROR);
		failures++;
		/* A cached block goes with a file that could not be synced. */
		if (slot->generation && !slot->durable && rig_lookup(&rig, block, NULL) != KVY_OK)
			forget(slot);
	} else {
		if (generation != slot->generation) {
			cr_assert(tight || !slot->generation);
			forget(slot);
			slot->block = block;
			slot->generation = generation;
		}
		slot->durable |= block.durable;
	}
}

static void end_write(size_t handle, bool committing)
{
	struct store_write *write = writes[handle].write;

	writes[handle].write = NULL;
	if (write && committing)
		commit(writes[handle].slot, writes[handle].block, write);
	else if (write)
		store_abort(rig.store, write);
}

static void begin_write(size_t handle, struct slot *slot)
{
	struct block block = address_of(slot);

	block.size = roll(4) ? roll(9000) : 60000 + roll(20000);
	block.version = roll(256);
	block.durable = roll(3) == 0;
	end_write(handle, true);
	writes[handle].slot = slot;
	writes[handle].block = block;

	kvy_status status = rig_reserve(&rig, block, &writes[handle].write);

	if (!tight || (status != KVY_NO_SPACE && status != KVY_QUOTA_EXCEEDED))
		expect(status, KVY_OK);
}

static void release(size_t handle)
{
	if (!pins[handle].pin)
		return;
	if (!rig_matches(pins[handle].pin, pins[handle].block))
		cr_assert_fail("a pinned block has the wrong bytes");
	store_release(rig.store, pins[handle].pin);
	pins[handle].pin = NULL;
}

static void pin(size_t handle, struct slot *slot)
{
	struct store_pin *pinned;

	release(handle);
	if (!slot->generation)
		return;

	kvy_status status = rig_pin(&rig, slot->block, slot->generation, &pinned);

	if (!tight)
		expect(status, KVY_OK);
	if (status == KVY_OK) {
		pins[handle].pin = pinned;
		pins[handle].block = slot->block;
		hits++;
	}
}

static void invalidate(struct slot *slot)
{
	kvy_status status = rig_invalidate(&rig, address_of(slot));

	if (!tight)
		cr_assert_eq(status == KVY_OK, slot->generation != 0);
	if (slot->generation)
		forget(slot);
}

static void corrupt(struct slot *slot)
{
	struct block_name name = rig_name(slot->block);
	struct store_owner owner = rig_owner(slot->block.tenant, slot->block.epoch);
	struct store_pin *pinned;

	for (size_t i = 0; i < HANDLES; i++)
		release(i);
	if (!slot->generation || !slot->block.size ||
	    rig_pin(&rig, slot->block, slot->generation, &pinned) != KVY_OK)
		return;
	*(uint8_t *)store_pin_payload(pinned).runs[0].iov_base ^= 1;
	store_suspect(rig.store, &owner, &name, slot->generation);
	store_release(rig.store, pinned);
	forget(slot);
	slot->quarantined = true;
}

static void set_tenants(void)
{
	struct store_tenant_limits tenants[] = {
		{rig_owner(0, epochs[0]), .max_bytes = tight ? MIB / 4 : 0},
		{.owner = rig_owner(1, epochs[1])}};

	rig_set_tenants(&rig, tenants, TENANTS);
}

static void purge(uint8_t tenant)
{
	epochs[tenant]++;
	set_tenants();
	for (size_t i = 0; i < SLOTS; i++)
		if (address_of(&slots[i]).tenant == tenant)
			forget(&slots[i]);
}

static void drop_handles(void)
{
	for (size_t i = 0; i < HANDLES; i++) {
		end_write(i, false);
		release(i);
	}
}

static void restart(void)
{
	drop_handles();
	store_destroy(rig.store);
	rig.store = NULL;
	for (size_t i = 0; i < SLOTS; i++)
		slots[i].announced = TIER_NONE;
	rig_open(&rig);
	set_tenants();
	for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
		slot->quarantined = false;
		if (!slot->durable && rig_lookup(&rig, address_of(slot), NULL) != KVY_OK)
			forget(slot);
	}
}

static void step(void)
{
	struct slot *slot = &slots[roll(SLOTS)];
	size_t handle = roll(HANDLES);
	uint32_t dice = roll(200);

	if (dice < 70)
		begin_write(handle, slot);
	else if (dice < 100)
		end_write(handle, dice < 90);
	else if (dice < 160)
		pin(handle, slot);
	else if (dice < 170)
		release(handle);
	else if (dice < 190)
		invalidate(slot);
	else if (dice < 197)
		corrupt(slot);
	else if (dice < 199)
		restart();
	else
		purge(roll(TENANTS));
}

static void run(uint64_t first_seed, bool is_tight)
{
	seed = first_seed;
	tight = is_tight;
	for (struct slot *slot = slots; slot < slots + SLOTS; slot++) {
		struct block_name name = rig_name(address_of(slot));

		slot->hint = block_hint(rig_owner(address_of(slot).tenant, 0).tenant_id, &name.key);
	}
	rig.config = (struct store_config){tight ? 3 * MIB / 8 : 6 * MIB, tight ? MIB / 4 : 6 * MIB,
	                                   .changed = note_change};
	restart();
	for (int i = 0; i < STEPS; i++) {
		step();
		for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
			check(slot);

		struct store_usage usage = store_usage(rig.store);

		if (usage.ram_bytes > rig.config.ram_budget ||
		    usage.disk_bytes > rig.config.disk_budget)
			cr_assert_fail("over budget at step %d", i);
	}
	drop_handles();
	for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
		AWAIT(slot->announced == rig_tier(&rig, address_of(slot)));
	cr_assert(hits > 20 && failures > 5, "%u hits, %u failures", hits, failures);
}

static uint64_t chosen_seed(void)
{
	const char *setting = getenv("KVYARD_TEST_SEED");

	return 2 * (setting ? strtoull(setting, NULL, 10) : 0) + 1;
}

Test(model, a_store_with_room_agrees_with_the_reference, .fini = finish)
{
	run(chosen_seed(), false);
}

Test(model, a_store_short_of_room_only_ever_forgets, .fini = finish)
{
	run(chosen_seed(), true);
}
