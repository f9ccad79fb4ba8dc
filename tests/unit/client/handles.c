#include "rig.h"

TestSuite(handles, .init = rig_start, .fini = rig_stop);

static const kvy_call short_lease = {.timeout_ms = LONG_MS, .lease_ms = 50};

static kvy_writer *reserve(const struct sample_chain *sample, const kvy_call *call)
{
	kvy_writer *writer;

	assert_status(kvy_reserve(w1->alice, call, &test_id, NULL, sample->blocks, 0, &writer),
	              KVY_OK);
	return writer;
}

static kvy_status try_pin(struct sample_chain *sample, const kvy_call *call, kvy_pins **pins)
{
	return kvy_pin(w1->alice, call, &test_id, sample->blocks, sample->count, NULL, pins);
}

static void flood(void)
{
	for (uint32_t seed = 100; seed < 100 + 2 * RIG_RAM / (4 * MIB); seed++) {
		struct sample_chain *sample = sample_new(seed, 1, 4 * MIB);

		kvy_put(w1->alice, &patient, &test_id, NULL, sample->blocks, 1, 0, NULL);
		sample_lookup(w1->alice, sample, NULL);
	}
}

Test(handles, a_block_written_in_pieces_is_served_only_after_its_commit)
{
	struct sample_chain *sample = sample_new(1, 1, MIB);
	const uint8_t *bytes = sample->blocks[0].data;
	kvy_writer *writer = reserve(sample, &patient);
	uint64_t generation = 0;

	assert_status(sample_lookup(w1->alice, sample, NULL), KVY_MISS_NOT_COMMITTED);
	assert_status(kvy_write(writer, &patient, bytes, 3), KVY_OK);
	assert_status(kvy_write(writer, &patient, bytes + 3, MIB - 3), KVY_OK);
	assert_status(sample_lookup(w1->alice, sample, NULL), KVY_MISS_NOT_COMMITTED);
	assert_status(kvy_commit(writer, &patient, &generation), KVY_OK);
	sample_expect(w1->alice, sample);
	sample_put(w1->alice, sample);
	cr_assert_eq(sample->blocks[0].generation, generation);
}

Test(handles, an_abort_a_short_write_and_an_overrun_store_nothing)
{
	struct sample_chain *sample = sample_new(1, 1, 100);
	kvy_writer *writer = reserve(sample, &patient);

	assert_status(kvy_write(writer, &patient, sample->blocks[0].data, 100), KVY_OK);
	kvy_abort(writer, &patient);
	assert_status(sample_lookup(w1->alice, sample, NULL), KVY_MISS_ABSENT);

	writer = reserve(sample, &patient);
	assert_status(kvy_write(writer, &patient, sample->blocks[0].data, 99), KVY_OK);
	assert_status(kvy_commit(writer, &patient, NULL), KVY_IO_ERROR);
	assert_status(sample_lookup(w1->alice, sample, NULL), KVY_MISS_ABSENT);

	writer = reserve(sample, &patient);
	assert_status(kvy_write(writer, &patient, sample->blocks[0].data, 100), KVY_OK);
	assert_status(kvy_write(writer, &patient, "x", 1), KVY_TOO_LARGE);
	assert_status(kvy_commit(writer, &patient, NULL), KVY_TOO_LARGE);
	assert_status(sample_lookup(w1->alice, sample, NULL), KVY_MISS_ABSENT);
}

Test(handles, a_reservation_ends_with_its_lease)
{
	struct sample_chain *sample = sample_new(1, 1, 100);
	kvy_writer *writer = reserve(sample, &short_lease);

	eventually(sample_lookup(w1->alice, sample, NULL) == KVY_MISS_ABSENT);
	assert_status(kvy_write(writer, &patient, sample->blocks[0].data, 100), KVY_STALE_HANDLE);
	assert_status(kvy_commit(writer, &patient, NULL), KVY_STALE_HANDLE);
}

Test(handles, a_reservation_ends_with_its_connection)
{
	struct sample_chain *sample = sample_new(1, 1, 100);
	struct link link;

	bare_open(&link, w1->local_url);
	bare_scope(&link, ALICE_KEY);
	bare_request(&link, FRAME_RESERVE, KVY_MAX_WAIT_MS,
	             (struct wanted){sample->blocks[0].prefix, 0, 100});
	assert_status(bare_status(&link), KVY_OK);
	assert_status(sample_lookup(w1->alice, sample, NULL), KVY_MISS_NOT_COMMITTED);
	link_finish(&link);
	eventually(sample_lookup(w1->alice, sample, NULL) == KVY_MISS_ABSENT);
}

Test(handles, those_from_before_a_restart_are_refused)
{
	struct sample_chain *pinned = sample_new(1, 1, 100);
	struct sample_chain *written = sample_new(2, 1, 100);
	kvy_writer *writer = reserve(written, &patient);
	kvy_pins *pins;

	sample_put(w1->alice, pinned);
	assert_status(try_pin(pinned, &patient, &pins), KVY_OK);
	assert_status(kvy_write(writer, &patient, written->blocks[0].data, 100), KVY_OK);
	rig_restart_worker(w1);
	assert_status(kvy_commit(writer, &patient, NULL), KVY_STALE_HANDLE);
	assert_status(kvy_release(pins, &patient), KVY_STALE_HANDLE);
	assert_status(sample_lookup(w1->alice, written, NULL), KVY_MISS_ABSENT);

	kvy_block old = pinned->blocks[0];
	sample_put(w1->alice, pinned);
	cr_assert_neq(kvy_get(w1->alice, &patient, &test_id, &old, 1, NULL), KVY_OK);
}

Test(handles, a_purge_ends_reservations_and_pins)
{
	struct sample_chain *pinned = sample_new(1, 1, 100);
	struct sample_chain *written = sample_new(2, 1, 100);
	kvy_writer *writer = reserve(written, &patient);
	struct store *store = block_service_store(w1->service);
	uint64_t settled = store_tenants_settled(store);
	kvy_pins *pins;

	sample_put(w1->alice, pinned);
	assert_status(try_pin(pinned, &patient, &pins), KVY_OK);
	assert_status(kvy_write(writer, &patient, written->blocks[0].data, 100), KVY_OK);
	rig.alice.epoch++;
	rig_push_tenants();
	cr_assert_neq(kvy_commit(writer, &patient, NULL), KVY_OK);
	eventually(store_tenants_settled(store) > settled && !store_usage(store).ram_bytes);
	assert_status(kvy_release(pins, &patient), KVY_STALE_HANDLE);
	assert_status(sample_lookup(w1->alice, written, NULL), KVY_MISS_ABSENT);
	assert_status(sample_lookup(w1->alice, pinned, NULL), KVY_MISS_ABSENT);
}

Test(handles, pinned_blocks_outlast_a_flood)
{
	struct sample_chain *sample = sample_new(1, 2, MIB);
	struct sample_chain *whole = sample_new(2, 1, RIG_RAM - MIB);
	kvy_pins *pins;

	sample_put(w1->alice, sample);
	assert_status(try_pin(sample, &patient, &pins), KVY_OK);
	flood();
	cr_assert_neq(kvy_put(w1->alice, &patient, &test_id, NULL, whole->blocks, 1, 0, NULL),
	              KVY_OK);
	sample_expect(w1->alice, sample);
	assert_status(kvy_release(pins, &patient), KVY_OK);
	sample_put(w1->alice, whole);
}

Test(handles, pins_count_against_the_quota_until_their_lease_ends)
{
	struct sample_chain *sample = sample_new(1, 3, 100);
	kvy_pins *first, *second;
	size_t pinned;

	rig.alice.max_pins = 2;
	rig_push_tenants();
	sample_put(w1->alice, sample);
	assert_status(
		kvy_pin(w1->alice, &short_lease, &test_id, sample->blocks, 3, &pinned, &first),
		KVY_QUOTA_EXCEEDED);
	cr_assert_eq(pinned, 2);
	sample->count = 1;
	eventually(try_pin(sample, &patient, &second) == KVY_OK);
	assert_status(kvy_release(first, &patient), KVY_STALE_HANDLE);
	assert_status(kvy_release(second, &patient), KVY_OK);
}

Test(handles, a_stalled_reader_is_cut_off_before_its_memory_is_reused)
{
	struct sample_chain *sample = sample_new(1, 1, 20 * MIB);
	struct sample_chain *other = sample_new(2, 1, 20 * MIB);
	struct sample_chain *blank = sample_blank(sample);
	const struct iovec run = {blank->blocks[0].data, blank->size};
	struct block_head head;
	struct link link;

	sample_put(w1->alice, sample);
	bare_open(&link, w1->local_url);
	bare_scope(&link, ALICE_KEY);
	bare_request(&link, FRAME_GET, 1, (struct wanted){sample->blocks[0].prefix, 0, 20 * MIB});
	assert_status(channel_receive_head(&link, blank->size, &head, &forever), KVY_OK);
	kvy_writer *writer;
	eventually(kvy_reserve(w1->alice, &patient, &test_id, NULL, other->blocks, 0, &writer) ==
	           KVY_OK);
	assert_status(kvy_write(writer, &patient, other->blocks[0].data, other->size), KVY_OK);
	assert_status(kvy_commit(writer, &patient, NULL), KVY_OK);

	struct payload payload = {.runs = &run, .left = blank->size};
	while (link_receive_payload(&link, &payload) == FLOW_MORE)
		continue;
	cr_assert(payload.left > 0 && payload.left < blank->size);
	cr_assert(memcmp(run.iov_base, sample->blocks[0].data, blank->size - payload.left) == 0);
	assert_status(bare_status(&link), KVY_MISS_UNAVAILABLE);
}

static void put_as_bob(void)
{
	kvy_client *bob = rig_client(w1->local_url, BOB_KEY);
	struct sample_chain *sample = sample_new(2, 4, MIB);

	eventually(kvy_put(bob, &patient, &test_id, NULL, sample->blocks, 4, 0, NULL) == KVY_OK);
	sample_expect(bob, sample);
}

Test(handles, a_reservation_of_all_ram_ends_when_another_tenant_needs_room)
{
	const kvy_call hour = {.timeout_ms = LONG_MS, .lease_ms = KVY_MAX_WAIT_MS};
	struct sample_chain *whole = sample_new(1, 1, RIG_RAM);
	kvy_writer *writer = reserve(whole, &hour);

	put_as_bob();
	assert_status(kvy_commit(writer, &patient, NULL), KVY_STALE_HANDLE);
	assert_status(kvy_reserve(w1->alice, &hour, &test_id, NULL, whole->blocks, 0, &writer),
	              KVY_NO_SPACE);
}

Test(handles, a_pin_of_all_ram_ends_when_another_tenant_needs_room)
{
	const kvy_call hour = {.timeout_ms = LONG_MS, .lease_ms = KVY_MAX_WAIT_MS};
	struct sample_chain *whole = sample_new(1, 1, RIG_RAM);
	kvy_pins *pins;

	sample_put(w1->alice, whole);
	assert_status(try_pin(whole, &hour, &pins), KVY_OK);
	put_as_bob();
	assert_status(kvy_release(pins, &patient), KVY_STALE_HANDLE);
}
