#include "expect.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULT_ROUNDS 10
#define MAX_PUTS 100 /* a round */

struct receipt {
	uint32_t id;
	uint64_t generation;
};

static struct block block_of(uint32_t id)
{
	return (struct block){id, id % 3 ? 14 + id % 5000 : 150000 + id, .follows = id % 4,
	                      .durable = true};
}

/* Some blocks are cached first, so that the kill also meets writeback and its conversion. */
static _Noreturn void put_until_killed(uint32_t first, int receipts)
{
	rig_start(&rig);
	for (uint32_t id = first; id < first + MAX_PUTS; id++) {
		struct block ahead = block_of(id + 2);
		struct receipt receipt;

		memset(&receipt, 0, sizeof(receipt));
		receipt.id = id;
		ahead.durable = false;
		if (id % 2)
			rig_put(&rig, ahead, NULL);
		if (rig_put(&rig, block_of(id), &receipt.generation) != KVY_OK ||
		    write(receipts, &receipt, sizeof(receipt)) != sizeof(receipt))
			_exit(1);
	}
	for (;;)
		pause();
}

/* Returns how many puts were acknowledged. */
static size_t run_round(uint32_t first, struct receipt *receipts, uint64_t *seed)
{
	size_t fuse = 1 + rig_random(seed, 8);
	size_t count = 0;
	int ends[2];
	int status;

	cr_assert_eq(pipe(ends), 0);

	pid_t child = fork();

	cr_assert_geq(child, 0);
	if (child == 0)
		put_until_killed(first, ends[1]);
	close(ends[1]);
	while (read(ends[0], &receipts[count], sizeof(*receipts)) == sizeof(*receipts))
		if (++count == fuse) {
			usleep(rig_random(seed, 3000));
			kill(child, SIGKILL);
		}
	close(ends[0]);
	cr_assert(waitpid(child, &status, 0) == child && WIFSIGNALED(status) &&
	          WTERMSIG(status) == SIGKILL);
	return count;
}

static void expect_acknowledged(const struct receipt *receipts, size_t from, size_t to)
{
	for (size_t i = from; i < to; i++)
		expect(rig_get(&rig, block_of(receipts[i].id), receipts[i].generation), KVY_OK);
}

Test(crash, kill_9_loses_no_acknowledged_block, .fini = finish)
{
	const char *setting = getenv("KVYARD_TEST_KILL_ROUNDS");
	size_t rounds = setting ? strtoul(setting, NULL, 10) : DEFAULT_ROUNDS;
	struct receipt *receipts = xcalloc(rounds * MAX_PUTS + 1, sizeof(*receipts));
	uint64_t seed = 9;
	size_t count = 0;

	cr_assert_gt(rounds, 0, "KVYARD_TEST_KILL_ROUNDS must be a positive number");
	rig.config = (struct store_config){MIB, 4 * GIB, .directory = rig_make_folder()};
	for (size_t round = 0; round < rounds; round++) {
		size_t before = count;

		/* Each round starts by retrying the put that was in flight. */
		count += run_round(count, receipts + count, &seed);
		rig_start(&rig);
		expect_acknowledged(receipts, round + 1 == rounds ? 0 : before, count);
		for (uint32_t id = count; id < count + 3; id++) {
			kvy_status status = rig_get(&rig, block_of(id), 0);

			cr_assert(status == KVY_OK || status == KVY_MISS_ABSENT);
		}
		store_destroy(rig.store);
		rig.store = NULL;
	}
	cr_log_info("%zu rounds, %zu acknowledged blocks", rounds, count);
	free(receipts);
}
