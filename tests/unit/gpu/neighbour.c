#include "neighbour.h"
#include "worker.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* While one waits for its kernel, the other's is queued, so the GPU never runs out of work. */
#define THREADS 2

static struct {
	_Atomic size_t size; /* 0 while it is to rest */
	_Atomic uint64_t kernels;
	atomic_bool working, leaving;
} * shared;

static pid_t child;

static void *keep_busy(void *context)
{
	const size_t size = *(const size_t *)context;

	check(gpu_select(0));
	struct gpu_stream *stream = gpu_stream_create();
	const struct iovec from = {device_new(size), size}, to = {device_new(size), size};
	check(stream);
	while (shared->size) {
		uint32_t checksum = 0;

		gpu_copy_checksummed(stream, &to, &from, size, &checksum);
		check(!gpu_wait(stream));
		shared->kernels++;
	}
	device_free(from.iov_base);
	device_free(to.iov_base);
	gpu_stream_destroy(stream);
	return NULL;
}

static void serve(void)
{
	for (; !shared->leaving; usleep(10000)) {
		size_t size = shared->size;
		pthread_t threads[THREADS];

		if (!size)
			continue;
		shared->working = true;
		for (size_t i = 0; i < THREADS; i++)
			check(pthread_create(&threads[i], NULL, keep_busy, &size) == 0);
		for (size_t i = 0; i < THREADS; i++)
			pthread_join(threads[i], NULL);
		shared->working = false;
	}
}

void neighbour_fork(void)
{
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	              0);
	check(shared != MAP_FAILED && (child = fork()) >= 0);
	if (child)
		return;
	/* A failed check must not leave the GPU busy. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	serve();
	exit(0);
}

void neighbour_join(void)
{
	int status;

	shared->leaving = true;
	check(waitpid(child, &status, 0) == child && status == 0);
}

void neighbour_start(size_t size)
{
	shared->kernels = 0;
	shared->size = size;
	eventually(shared->kernels >= 2 * (uint64_t)THREADS);
}

uint64_t neighbour_stop(void)
{
	shared->size = 0;
	eventually(!shared->working);
	return shared->kernels;
}
