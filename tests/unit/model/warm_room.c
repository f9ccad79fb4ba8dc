#include "model/warm_room.h"

#include <criterion/criterion.h>

static struct warm_room room = {.capacity = 100};

static void finish(void)
{
	warm_room_finish(&room);
}

TestSuite(warm_room, .fini = finish);

static enum warm_fit take(uint64_t bytes, const Kvy__Tenant *tenant, bool is_kept)
{
	return warm_room_take(&room, &(Kvy__WarmPrefix){.bytes = bytes}, tenant, is_kept);
}

Test(warm_room, kept_prefixes_take_half_of_the_store_and_one_that_does_not_fit_takes_nothing)
{
	cr_assert_eq(take(30, NULL, true), WARM_FITS);
	cr_assert_eq(take(21, NULL, true), WARM_EXCEEDS_SHARE);
	cr_assert_eq(take(20, NULL, true), WARM_FITS);
	cr_assert_eq(take(1, NULL, true), WARM_EXCEEDS_SHARE);
}

Test(warm_room, each_tenants_stay_within_its_quota)
{
	const Kvy__Tenant one = {.max_bytes = 20}, other = {.max_bytes = 20};

	cr_assert_eq(take(15, &one, true), WARM_FITS);
	cr_assert_eq(take(6, &one, true), WARM_EXCEEDS_QUOTA);
	cr_assert_eq(take(20, &other, true), WARM_FITS);
	cr_assert_eq(take(UINT64_MAX, &other, true), WARM_EXCEEDS_QUOTA);
}

Test(warm_room, one_that_is_not_kept_need_only_fit_the_store_and_the_quota)
{
	const Kvy__Tenant tenant = {.max_bytes = 60};

	cr_assert_eq(take(50, &tenant, true), WARM_FITS);
	cr_assert_eq(take(60, &tenant, false), WARM_FITS);
	cr_assert_eq(take(61, &tenant, false), WARM_EXCEEDS_QUOTA);
	cr_assert_eq(take(100, NULL, false), WARM_FITS);
	cr_assert_eq(take(101, NULL, false), WARM_EXCEEDS_SHARE);
}

static kvy_duration pause_after_loss(struct warm_losses *losses, kvy_duration held)
{
	kvy_time now = losses->retry_at + held;

	warm_note_loss(losses, now);
	return losses->retry_at - now;
}

Test(warm_room, a_prefix_that_is_lost_again_and_again_is_copied_ever_more_seldom)
{
	struct warm_losses losses = {0};

	cr_assert_eq(pause_after_loss(&losses, SECOND), 0);
	cr_assert_eq(pause_after_loss(&losses, SECOND), 10 * SECOND);
	cr_assert_eq(pause_after_loss(&losses, SECOND), 20 * SECOND);
	for (int i = 0; i < 100; i++)
		pause_after_loss(&losses, SECOND);
	cr_assert_eq(pause_after_loss(&losses, SECOND), 30 * MINUTE);
	cr_assert_eq(pause_after_loss(&losses, HOUR), 0);
}
