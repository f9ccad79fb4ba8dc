/* Disks that corrupt, refuse and run out. */
#include "base/file.h"
#include "expect.h"
#include "faults.h"
#include "store/disk/blockdir.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

TestSuite(damage, .fini = finish);

static const struct block durable = {.id = 1, .size = 70000, .durable = true};
static const struct block bystander = {.id = 2, .size = 14, .durable = true};

/* Leaves the block only on disk, and returns its path. */
static char *store_on_disk(struct block block)
{
	start(MIB, MIB);
	expect(rig_put(&rig, block, NULL), KVY_OK);
	rig_start(&rig);
	return rig_file(&rig, block);
}

static void flip(int fd, off_t offset)
{
	uint8_t byte;

	if (pread(fd, &byte, 1, offset) != 1)
		cr_assert_fail("cannot read byte %zd", offset);
	byte ^= 1 << offset % 8;
	if (pwrite(fd, &byte, 1, offset) != 1)
		cr_assert_fail("cannot write byte %zd", offset);
}

static void expect_quarantine_and_healing(struct block block)
{
	expect(rig_get(&rig, block, 0), KVY_MISS_QUARANTINED);
	expect(rig_lookup(&rig, block, NULL), KVY_MISS_QUARANTINED);
	expect(rig_put(&rig, block, NULL), KVY_OK);
	expect(rig_get(&rig, block, 0), KVY_OK);
}

Test(damage, every_flipped_byte_of_a_file_quarantines_its_block)
{
	char *path = store_on_disk(bystander);
	struct stat file;

	cr_assert(stat(path, &file) == 0 && file.st_size > (off_t)bystander.size);
	for (off_t offset = 0; offset < file.st_size; offset++) {
		int fd = open(path, O_RDWR);

		flip(fd, offset);
		close(fd);
		free(path);
		expect_quarantine_and_healing(bystander);
		rig_start(&rig);
		path = rig_file(&rig, bystander);
	}
	free(path);
}

/* The aligned layout has too many bytes for a restart each, so this asks the file layer. */
Test(damage, every_flipped_byte_of_an_aligned_file_is_noticed)
{
	static _Alignas(RECORD_ALIGNMENT) uint8_t bytes[17 * RECORD_ALIGNMENT];
	struct block_record record = {.generation = 1, .size = 64 * KIB + 1};
	struct store_span span = {&(struct iovec){bytes, record.size}, 1, record.size};
	struct error error;

	/* In memory, so that 73,728 direct reads do not each wait for a device. */
	if (access("/dev/shm", W_OK) == 0)
		setenv("TMPDIR", "/dev/shm", 1);
	rig.config.directory = rig_make_folder();
	record.checksum = span_checksum(&record.name, span);

	struct blockdir *disk = blockdir_open(rig.config.directory, &error);
	char *path = xformat("%s/%s", rig.config.directory, record_path(&record).text);

	expect(blockdir_write(disk, &record, span), KVY_OK);

	int fd = open(path, O_RDWR);

	cr_assert_eq(lseek(fd, 0, SEEK_END), (off_t)record_footprint(record.size));
	for (off_t offset = 0; offset < (off_t)record_footprint(record.size); offset++) {
		flip(fd, offset);
		expect(blockdir_read(disk, &record, &span), KVY_MISS_QUARANTINED);
		expect(blockdir_read(disk, &record, NULL), KVY_MISS_QUARANTINED);
		flip(fd, offset);
	}
	expect(blockdir_read(disk, &record, &span), KVY_OK);
	expect(blockdir_read(disk, &record, NULL), KVY_OK);
	close(fd);
	free(path);
	blockdir_close(disk);
}

Test(damage, a_file_that_is_cut_grown_or_gone_quarantines_its_block)
{
	const off_t lengths[] = {0, 100, 4096, 77823, 77825, -1};

	for (size_t i = 0; i < COUNT_OF(lengths); i++) {
		char *path = store_on_disk(durable);

		cr_assert_eq(lengths[i] < 0 ? unlink(path) : truncate(path, lengths[i]), 0);
		free(path);
		expect_quarantine_and_healing(durable);
	}
}

Test(damage, a_cut_file_is_found_after_a_restart_without_being_asked_for)
{
	char *path = store_on_disk(durable);

	rig_open(&rig);
	cr_assert_eq(truncate(path, 5000), 0);
	free(path);
	rig_start(&rig);
	AWAIT(rig_lookup(&rig, durable, NULL) == KVY_MISS_QUARANTINED);
	cr_assert_eq(store_usage(rig.store).disk_bytes, 0);
}

Test(damage, another_blocks_file_is_not_served_in_its_place)
{
	struct block twin = {.id = 3, .size = bystander.size, .durable = true};
	char *path = store_on_disk(bystander);
	char *other = store_on_disk(twin);

	cr_assert_eq(rename(other, path), 0);
	free(other);
	free(path);
	expect_quarantine_and_healing(bystander);
}

Test(damage, a_durable_put_does_not_vouch_for_a_damaged_file)
{
	char *path = store_on_disk(durable);
	int fd = open(path, O_RDWR);

	flip(fd, 9000);
	close(fd);
	free(path);
	expect(rig_put(&rig, durable, NULL), KVY_OK);
	rig_start(&rig);
	expect(rig_get(&rig, durable, 0), KVY_OK);
}

Test(damage, a_cached_put_does_not_lose_to_a_damaged_file)
{
	char *path = store_on_disk(durable);
	int fd = open(path, O_RDWR);
	struct block cached = durable;

	flip(fd, 9000);
	close(fd);
	free(path);
	cached.durable = false;
	expect(rig_put(&rig, cached, NULL), KVY_OK);
	expect(rig_get(&rig, cached, 0), KVY_OK);
}

Test(damage, a_healed_block_can_be_evicted_like_any_other)
{
	char *path = store_on_disk(bystander);

	start(PAGE, 2 * PAGE);
	cr_assert_eq(unlink(path), 0);
	free(path);
	expect_quarantine_and_healing(bystander);
	expect(rig_put(&rig, (struct block){3, 14, .durable = true}, NULL), KVY_OK);
	expect(rig_put(&rig, (struct block){4, PAGE, .durable = true}, NULL), KVY_OK);
	expect(rig_lookup(&rig, bystander, NULL), KVY_MISS_ABSENT);
}

Test(damage, a_passing_read_error_loses_nothing)
{
	free(store_on_disk(durable));
	fault_arm(CALL_READV, 0, 1, ENOMEM);
	expect(rig_get(&rig, durable, 0), KVY_IO_ERROR);
	expect(rig_get(&rig, durable, 0), KVY_OK);
}

static void expect_never_a_hit(void)
{
	expect(rig_get(&rig, durable, 0), KVY_MISS_ABSENT);
	rig_start(&rig);
	expect(rig_get(&rig, durable, 0), KVY_MISS_ABSENT);
	expect(rig_get(&rig, bystander, 0), KVY_OK);
}

Test(damage, a_durable_put_that_fails_at_any_step_is_never_a_hit)
{
	const struct {
		enum system_call call;
		int skip, count, code;
		kvy_status status;
	} steps[] = {
		{CALL_WRITEV, 0, 1, EIO, KVY_IO_ERROR},
		{CALL_WRITEV, 0, 1, ENOSPC, KVY_NO_SPACE},
		{CALL_FSYNC, 0, 1, EIO, KVY_IO_ERROR},
		{CALL_FSYNC, 0, 1, EDQUOT, KVY_NO_SPACE},
		{CALL_RENAMEAT, 0, 1, EROFS, KVY_IO_ERROR},
		{CALL_FSYNC, 1, 1, EIO, KVY_IO_ERROR}, /* the folder's */
		{CALL_FSYNC, 1, 2, EIO, KVY_UNKNOWN},  /* and that of the undoing */
	};

	free(store_on_disk(bystander));
	for (size_t i = 0; i < COUNT_OF(steps); i++) {
		fault_arm(steps[i].call, steps[i].skip, steps[i].count, steps[i].code);
		expect(rig_put(&rig, durable, NULL), steps[i].status);
		cr_assert_eq(store_usage(rig.store).disk_bytes, PAGE);
		expect_never_a_hit();
	}
	expect(rig_put(&rig, durable, NULL), KVY_OK);
}

Test(damage, a_write_cut_short_by_a_file_size_limit_is_never_a_hit)
{
	struct rlimit usual;

	free(store_on_disk(bystander));
	cr_assert_eq(getrlimit(RLIMIT_FSIZE, &usual), 0);
	cr_assert_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){8 * PAGE, usual.rlim_max}), 0);
	kvy_status status = rig_put(&rig, durable, NULL);
	cr_assert_eq(setrlimit(RLIMIT_FSIZE, &usual), 0);
	expect(status, KVY_IO_ERROR);
	expect_never_a_hit();
}

Test(damage, a_commit_that_can_be_neither_synced_nor_removed_is_unknown)
{
	free(store_on_disk(bystander));
	fault_arm(CALL_FSYNC, 1, 1, EIO);
	fault_arm(CALL_UNLINKAT, 0, 1, EIO);
	expect(rig_put(&rig, durable, NULL), KVY_UNKNOWN);
	expect(rig_get(&rig, durable, 0), KVY_MISS_ABSENT);
}

/* Its file would otherwise compete with the acknowledged one after a restart. */
Test(damage, a_put_after_an_unknown_one_is_acknowledged_only_once_that_file_is_gone)
{
	struct block retry = durable;
	uint64_t generation;

	retry.version = 1;
	free(store_on_disk(bystander));
	fault_arm(CALL_FSYNC, 1, 1, EIO);
	fault_arm(CALL_UNLINKAT, 0, 1000, EIO);
	expect(rig_put(&rig, durable, NULL), KVY_UNKNOWN);
	expect(rig_put(&rig, retry, NULL), KVY_IO_ERROR);
	faults_clear();
	expect(rig_put(&rig, retry, &generation), KVY_OK);
	cr_assert_eq(rig_count_files(&rig), 2);
	rig_start(&rig);
	expect(rig_get(&rig, retry, generation), KVY_OK);
}

/* For this thread and those it starts. */
static void obey_permissions_even_as_root(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[2];

	cr_assert_eq(syscall(SYS_capget, &header, sets), 0);
	sets[0].effective &= ~(1U << CAP_DAC_OVERRIDE);
	cr_assert_eq(syscall(SYS_capset, &header, sets), 0);
}

Test(damage, an_unwritable_directory_refuses_durable_puts_and_serves_the_rest)
{
	struct block cached = {.id = 3, .size = MIB / 2};

	obey_permissions_even_as_root();
	free(store_on_disk(bystander));
	cr_assert_eq(chmod(rig.config.directory, 0500), 0);
	expect(rig_put(&rig, durable, NULL), KVY_IO_ERROR);
	expect(rig_put(&rig, cached, NULL), KVY_OK);
	expect(rig_get(&rig, cached, 0), KVY_OK);
	expect_never_a_hit();
	cr_assert_eq(chmod(rig.config.directory, 0700), 0);
	expect(rig_put(&rig, durable, NULL), KVY_OK);
}

Test(damage, a_directory_that_is_removed_means_misses_and_refusals)
{
	free(store_on_disk(bystander));
	directory_remove(rig.config.directory);
	expect(rig_get(&rig, bystander, 0), KVY_MISS_QUARANTINED);
	expect(rig_put(&rig, durable, NULL), KVY_IO_ERROR);
	expect(rig_put(&rig, (struct block){3, .size = 14}, NULL), KVY_OK);
}

/* The mount is private to this thread and those it starts. */
static void mount_small_file_system(void)
{
	rig.config.directory = rig_make_folder();
	if (unshare(CLONE_NEWNS) != 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
	    mount("kvyard", rig.config.directory, "tmpfs", 0, "size=1m") != 0)
		cr_skip_test("this host does not allow a mount: %s", strerror(errno));
}

static void unmount_and_finish(void)
{
	umount2(rig.config.directory, MNT_DETACH);
	finish();
}

Test(full, a_file_system_refuses_durable_puts_keeps_the_earlier_and_stays_usable,
     .fini = unmount_and_finish)
{
	struct block block = durable;
	struct statvfs space;
	kvy_status status;

	mount_small_file_system();
	start(8 * MIB, GIB);
	for (block.id = 0; (status = rig_put(&rig, block, NULL)) == KVY_OK; block.id++)
		cr_assert_lt(block.id, 14);
	expect(status, KVY_NO_SPACE);
	cr_assert_geq(block.id, 10);
	cr_assert(statvfs(rig.config.directory, &space) == 0 &&
	          space.f_bavail >= space.f_blocks / 20);
	expect(rig_get(&rig, block, 0), KVY_MISS_ABSENT);
	expect(rig_put(&rig, (struct block){99, .size = 2 * MIB}, NULL), KVY_OK);
	rig_start(&rig);
	expect(rig_get(&rig, block, 0), KVY_MISS_ABSENT);
	while (block.id--)
		expect(rig_get(&rig, block, 0), KVY_OK);
}

Test(full, a_file_system_of_cached_blocks_makes_room_for_a_durable_one, .fini = unmount_and_finish)
{
	mount_small_file_system();
	start(4 * MIB, GIB);
	for (uint32_t id = 10; id < 40; id++)
		expect(rig_put(&rig, (struct block){id, .size = durable.size}, NULL), KVY_OK);
	AWAIT(rig_count_files(&rig) >= 12);
	rig_start(&rig);
	expect(rig_put(&rig, durable, NULL), KVY_OK);
}

static uint64_t free_bytes(void)
{
	struct statvfs space;

	cr_assert_eq(statvfs(rig.config.directory, &space), 0);
	return space.f_bavail * space.f_frsize;
}

static bool reclaim(int64_t more)
{
	store_reserve_disk(rig.store, more);
	return store_reclaim_disk(rig.store);
}

Test(full, the_tier_gives_way_to_a_reservation_with_its_durable_blocks_last,
     .fini = unmount_and_finish)
{
	mount_small_file_system();
	start(4 * MIB, GIB);
	cr_assert(store_shares_disk(rig.store, rig.config.directory));
	cr_assert_not(store_shares_disk(rig.store, "/proc"));
	expect(rig_put(&rig, durable, NULL), KVY_OK);
	for (uint32_t id = 10; id < 21; id++)
		expect(rig_put(&rig, (struct block){id, .size = durable.size}, NULL), KVY_OK);
	AWAIT(rig_count_files(&rig) == 12);
	rig_start(&rig);

	cr_assert_not(reclaim(2 * MIB));
	cr_assert_eq(rig_count_files(&rig), 12, "what could not have helped was evicted");
	cr_assert(reclaim(MIB / 2 - 2 * MIB));
	cr_assert(free_bytes() >= MIB / 2 + MIB / 20 && rig_count_files(&rig) == 6);
	cr_assert(reclaim(MIB * 2 / 5));
	cr_assert_eq(rig_count_files(&rig), 1);
	expect(rig_get(&rig, durable, 0), KVY_OK);
	cr_assert(reclaim(MIB / 16));
	cr_assert_eq(rig_count_files(&rig), 0);
}

Test(full, the_tier_does_not_grow_into_a_reservation, .fini = unmount_and_finish)
{
	struct block block = durable;

	mount_small_file_system();
	start(4 * MIB, GIB);
	store_reserve_disk(rig.store, MIB / 2);
	while (rig_put(&rig, block, NULL) == KVY_OK)
		block.id++;
	cr_assert_geq(free_bytes(), MIB / 2);
	store_reserve_disk(rig.store, -(int64_t)MIB / 2);
	expect(rig_put(&rig, block, NULL), KVY_OK);
}

Test(full, a_chain_that_ends_in_ram_gives_way_too, .fini = unmount_and_finish)
{
	mount_small_file_system();
	start(4 * MIB, GIB);
	for (uint32_t id = 0; id < 20; id++)
		expect(rig_put(&rig, (struct block){id, durable.size, .follows = id}, NULL),
		       KVY_OK);
	AWAIT(rig_count_files(&rig) >= 12);
	cr_assert(reclaim(MIB * 3 / 4));
	cr_assert_geq(free_bytes(), MIB * 3 / 4);
	for (uint32_t id = 0; id < 20; id++)
		expect(rig_get(&rig, (struct block){id, .size = durable.size}, 0), KVY_OK);
}

Test(damage, a_cached_file_that_fails_to_sync_is_not_synced_again)
{
	struct block cached = durable;

	cached.durable = false;
	start(MIB / 2, MIB);
	expect(rig_put(&rig, cached, NULL), KVY_OK);
	for (int in_ram = 1; in_ram >= 0; in_ram--) {
		AWAIT(store_usage(rig.store).disk_bytes);
		if (!in_ram)
			rig_start(&rig);
		fault_arm(CALL_FSYNC, 0, 1, EIO);
		expect(rig_put(&rig, durable, NULL), KVY_IO_ERROR);
		cr_assert_eq(rig_count_files(&rig), 0);
		expect(rig_get(&rig, cached, 0), in_ram ? KVY_OK : KVY_MISS_ABSENT);
		rig_invalidate(&rig, cached);
		expect(rig_put(&rig, cached, NULL), KVY_OK);
	}
}

Test(damage, a_failed_repeat_of_a_durable_put_keeps_the_block)
{
	free(store_on_disk(durable));
	fault_arm(CALL_FSYNC, 0, 1, EIO);
	expect(rig_put(&rig, durable, NULL), KVY_IO_ERROR);
	expect(rig_get(&rig, durable, 0), KVY_OK);
}
