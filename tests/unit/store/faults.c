#include "faults.h"

#include <errno.h>
#include <pthread.h>
#include <sys/uio.h>
#include <unistd.h>

#define DRIBBLE 4096

struct system_call_fault {
	int skip, count, code;
};

atomic_bool faults_dribble;
atomic_bool faults_stall;
atomic_bool faults_stall_reads;
atomic_int faults_stalled;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct system_call_fault faults[CALL_COUNT];

void fault_arm(enum system_call call, int skip, int count, int code)
{
	pthread_mutex_lock(&lock);
	faults[call] = (struct system_call_fault){skip, count, code};
	pthread_mutex_unlock(&lock);
}

void faults_clear(void)
{
	for (enum system_call call = 0; call < CALL_COUNT; call++)
		fault_arm(call, 0, 0, 0);
}

static int code_for(enum system_call call)
{
	struct system_call_fault *fault = &faults[call];

	pthread_mutex_lock(&lock);
	int code = fault->count && fault->skip-- <= 0 ? fault->code : 0;
	fault->count -= code != 0;
	pthread_mutex_unlock(&lock);
	return code;
}

static int refuse(int code)
{
	errno = code;
	return -1;
}

static struct iovec first_page(const struct iovec *parts)
{
	return (struct iovec){parts->iov_base, parts->iov_len < DRIBBLE ? parts->iov_len : DRIBBLE};
}

static void stall_while(const atomic_bool *flag)
{
	if (!*flag)
		return;
	faults_stalled++;
	while (*flag)
		usleep(200);
	faults_stalled--;
}

#define WRAP(type, name, ...)                                                                      \
	type __real_##name(__VA_ARGS__);                                                           \
	type __wrap_##name(__VA_ARGS__);                                                           \
	type __wrap_##name(__VA_ARGS__)

WRAP(ssize_t, writev, int fd, const struct iovec *parts, int count)
{
	struct iovec page = first_page(parts);
	int code = code_for(CALL_WRITEV);

	if (!code && !faults_dribble)
		return __real_writev(fd, parts, count);

	ssize_t written = __real_writev(fd, &page, 1);

	return code ? refuse(code) : written;
}

WRAP(ssize_t, readv, int fd, const struct iovec *parts, int count)
{
	struct iovec page = first_page(parts);
	int code = code_for(CALL_READV);

	stall_while(&faults_stall_reads);
	if (code)
		return refuse(code);
	return faults_dribble ? __real_readv(fd, &page, 1) : __real_readv(fd, parts, count);
}

WRAP(int, fsync, int fd)
{
	stall_while(&faults_stall);

	int code = code_for(CALL_FSYNC);

	return code ? refuse(code) : __real_fsync(fd);
}

WRAP(int, renameat, int from_folder, const char *from, int to_folder, const char *to)
{
	int code = code_for(CALL_RENAMEAT);

	return code ? refuse(code) : __real_renameat(from_folder, from, to_folder, to);
}

WRAP(int, unlinkat, int folder, const char *path, int flags)
{
	int code = code_for(CALL_UNLINKAT);

	return code ? refuse(code) : __real_unlinkat(folder, path, flags);
}
