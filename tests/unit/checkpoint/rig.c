#include "rig.h"
#include "checkpoint/tree.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

struct checkpoint_rig rig;

struct question {
	struct staging_order *order;
	struct fetch *fetch;
	uint64_t chunk;
	struct timer *timer;
};

static uint64_t seed = 1;

/* These two take the place of libc's in the whole test program. */
int statvfs(const char *restrict file, struct statvfs *restrict buf)
{
	int fd = open(file, O_RDONLY | O_CLOEXEC);
	int result = fstatvfs(fd, buf);

	close(fd);
	if (rig.free_bytes) {
		buf->f_frsize = 1;
		buf->f_bavail = rig.free_bytes;
	}
	return result;
}

int fdatasync(int fildes)
{
	errno = EIO;
	return rig.syncs_fail ? -1 : (int)syscall(SYS_fdatasync, fildes);
}

static void forget(struct question *question)
{
	question->order->waiting--;
	rig.waiting--;
	timer_free(question->timer);
	free(question);
}

static void deliver(struct fetch *fetch, struct staging_order *order, uint8_t *data, size_t size,
                    bool may_damage)
{
	if (may_damage && order->bad_copies > 0) {
		if (order->bad_copies-- % 2)
			data[size / 2] ^= 1;
		else
			size--;
	}
	fetch_deliver(fetch, data, size);
}

static void send_manifest(struct fetch *fetch, struct staging_order *order)
{
	size_t size = order->manifest_size;
	const void *manifest =
		order->manifest ? order->manifest : source_manifest(order->source, &size);

	order->manifests_sent++;
	deliver(fetch, order, memcpy(xmalloc(size), manifest, size), size, order->bad_manifests);
}

static void send_chunk(struct fetch *fetch, struct staging_order *order, uint64_t chunk)
{
	struct error error;
	size_t size;
	void *data = source_read_chunk(order->source, chunk, &size, &error);

	order->chunks_sent++;
	if (data)
		deliver(fetch, order, data, size, true);
	else
		fetch_fail(fetch, error.message, true);
}

static void answer(void *context)
{
	const struct question question = *(struct question *)context;
	struct staging_order *order = question.order;

	if (question.chunk != FETCH_MANIFEST && order->stalls &&
	    order->chunks_sent >= order->stall_after) {
		timer_once(question.timer, 5 * MILLISECOND);
		return;
	}
	forget(context);
	if (order->refusal)
		fetch_fail(question.fetch, order->refusal, true);
	else if ((order->asked == 1 ? 0 : next_random(&seed) % 100) < order->loss_percent)
		fetch_fail(question.fetch, "the connection was lost", false);
	else if (question.chunk == FETCH_MANIFEST)
		send_manifest(question.fetch, order);
	else
		send_chunk(question.fetch, order, question.chunk);
}

static void *ask(void *context, struct fetch *fetch, UNUSED const struct digest *revision,
                 uint64_t chunk)
{
	struct question *question = xmalloc(sizeof(*question));

	*question = (struct question){context, fetch, chunk, timer_new(rig.loop, answer, question)};
	timer_once(question->timer, (kvy_duration)(next_random(&seed) % 8) * MILLISECOND);
	question->order->asked++;
	question->order->waiting++;
	if (++rig.waiting > rig.most_waiting)
		rig.most_waiting = rig.waiting;
	return question;
}

static void cancel(void *context, void *handle)
{
	((struct staging_order *)context)->cancelled++;
	forget(handle);
}

static void on_done(void *context, const char *failure)
{
	struct staging_order *order = context;

	cr_assert_eq(++order->reports, 1);
	if (order->release_when_done)
		order_release(order);
	snprintf(order->failure, sizeof(order->failure), "%s", failure ? failure : "");
}

void rig_reopen(uint64_t budget)
{
	struct error error;

	checkpoint_cache_close(rig.cache);
	rig.cache = checkpoint_cache_open(rig.loop, "cache", budget, &error);
	cr_assert(rig.cache, "%s", error.message);
}

void rig_start(void)
{
	scratch_enter();
	rig.loop = loop_create();
	rig_reopen(0);
}

void rig_stop(void)
{
	checkpoint_cache_close(rig.cache);
	loop_destroy(rig.loop);
	scratch_leave();
}

static void stop(UNUSED void *context)
{
	loop_stop(rig.loop);
}

void rig_step(kvy_time give_up)
{
	struct timer *timer = timer_new(rig.loop, stop, NULL);

	cr_assert(clock_now() < give_up, "what the test waits for never happened");
	timer_once(timer, MILLISECOND);
	loop_run(rig.loop);
	timer_free(timer);
}

void order_start(struct staging_order *order)
{
	struct digest revision = order->manifest ? digest_of(order->manifest, order->manifest_size)
	                                         : *source_revision(order->source);

	order->staging = staging_start(rig.cache, &revision, NULL,
	                               &(struct chunk_downloader){ask, cancel, order},
	                               &(struct staging_watcher){on_done, order});
	cr_assert_eq(order->reports, 0);
}

void order_finish(struct staging_order *order)
{
	RUN_UNTIL(order->reports);
	cr_assert_str_empty(order->failure, "%s", order->failure);
	cr_assert_eq(staging_bytes(order->staging), source_bytes(order->source));
}

void order_release(struct staging_order *order)
{
	staging_release(order->staging);
	source_close(order->source);
	order->staging = NULL;
	order->source = NULL;
	cr_assert_eq(order->waiting, 0);
}

unsigned stage(const struct checkpoint_paths *paths)
{
	struct staging_order order = {.source = must_open(paths)};

	order_start(&order);
	order_finish(&order);
	order_release(&order);
	return order.chunks_sent;
}

const char *staged_path(const struct checkpoint_paths *paths, const char *name)
{
	static char path[1024];
	struct source *source = must_open(paths);
	char *directory = tree_directory("cache", source_revision(source));

	snprintf(path, sizeof(path), "%s/files/%s", directory, name);
	free(directory);
	source_close(source);
	return path;
}
