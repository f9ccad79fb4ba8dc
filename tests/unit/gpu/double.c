#include "double.h"
#include "gpu/kernel.h"
#include "gpu/runtime.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <utlist.h>

enum code {
	SUCCESS,
	INJECTED,
	NO_DRIVER,
	NO_MEMORY,
	INVALID,
	UNSUPPORTED,
	ILLEGAL_ADDRESS
};

struct region {
	uint8_t *address;
	uint8_t *bytes; /* where the double reaches it; on the host, the same */
	size_t size;
	int device; /* -1 on the host */
	int fd;     /* -1 unless it is this process's device memory */
	struct region *prev, *next;
};

struct queued_operation {
	struct gpu_piece copy;
	const struct crc_tables *tables; /* of a launch */
	const struct gpu_piece *pieces;
	uint32_t *shares;
	size_t count;
	struct queued_operation *prev, *next;
};

struct double_stream {
	int device;
	struct queued_operation *operations;
};

struct exported {
	pid_t pid;
	int fd;
};

static struct gpu_double own;
struct gpu_double *gpu_double = &own;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct region *regions;
static _Thread_local int current_device;

static bool use_up(atomic_int *count)
{
	int left = *count;

	while (left > 0 && !atomic_compare_exchange_weak(count, &left, left - 1))
		;
	return left > 0;
}

static int enter(void)
{
	if (gpu_double->profile == PROFILE_NO_DRIVER)
		return NO_DRIVER;
	return !use_up(&gpu_double->successes) && use_up(&gpu_double->failures) ? INJECTED
	                                                                        : SUCCESS;
}

#define ENTER()                                                                                    \
	do {                                                                                       \
		int code_ = enter();                                                               \
		if (code_)                                                                         \
			return code_;                                                              \
	} while (0)

static const char *explain(int code)
{
	return (const char *[]){"no error",       "injected error", "no driver",
	                        "out of memory",  "invalid value",  "not supported",
	                        "illegal address"}[code];
}

static int count_devices(int *count)
{
	ENTER();
	*count = gpu_double->profile == PROFILE_DISCRETE ? DOUBLE_DEVICES : 1;
	return SUCCESS;
}

static int describe(int ordinal, struct gpu_device *device)
{
	static const struct gpu_device models[] = {
		[PROFILE_DISCRETE] = {.name = "Discrete double", .architecture = 90},
		[PROFILE_ORIN] = {.name = "Orin double", .architecture = 87, .integrated = true},
		[PROFILE_THOR] = {.name = "Thor double", .architecture = 110, .integrated = true},
	};

	ENTER();
	*device = models[gpu_double->profile];
	device->ordinal = ordinal;
	device->id.bytes[0] = 1 + ordinal;
	device->memory = DOUBLE_MEMORY;
	return SUCCESS;
}

static int current(int *ordinal)
{
	ENTER();
	*ordinal = current_device;
	return SUCCESS;
}

static int select_device(int ordinal)
{
	ENTER();
	current_device = ordinal;
	return SUCCESS;
}

static int free_memory(size_t *size)
{
	uint64_t used = gpu_double->foreign_bytes + gpu_double->device_bytes;

	ENTER();
	*size = used < DOUBLE_MEMORY ? DOUBLE_MEMORY - used : 0;
	return SUCCESS;
}

static void *add_region(struct region region)
{
	struct region *kept = memcpy(xmalloc(sizeof(region)), &region, sizeof(region));

	pthread_mutex_lock(&lock);
	DL_APPEND(regions, kept);
	pthread_mutex_unlock(&lock);
	gpu_double->resources++;
	return region.address;
}

static struct region *find_region(const void *address)
{
	struct region *region;

	pthread_mutex_lock(&lock);
	DL_FOREACH (regions, region)
		if ((uintptr_t)address - (uintptr_t)region->address < region->size)
			break;
	pthread_mutex_unlock(&lock);
	return region;
}

static int remove_region(void *memory)
{
	struct region *region = find_region(memory);

	assert(region && region->address == memory);
	pthread_mutex_lock(&lock);
	DL_DELETE(regions, region);
	pthread_mutex_unlock(&lock);
	if (region->device >= 0) {
		munmap(region->address, region->size);
		munmap(region->bytes, region->size);
	}
	if (region->fd >= 0) {
		close(region->fd);
		gpu_double->device_bytes -= region->size;
	}
	free(region);
	gpu_double->resources--;
	return SUCCESS;
}

static void *map_device_memory(int fd, size_t size, bool owned)
{
	void *address = mmap(NULL, size, PROT_NONE, MAP_SHARED, fd, 0);
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	assert(address != MAP_FAILED && bytes != MAP_FAILED);
	return add_region(
		(struct region){address, bytes, size, current_device, .fd = owned ? fd : -1});
}

static int allocate(void **memory, size_t size)
{
	ENTER();
	if (gpu_double->foreign_bytes + gpu_double->device_bytes + size > DOUBLE_MEMORY)
		return NO_MEMORY;
	int fd = memfd_create("device", MFD_CLOEXEC);
	if (fd < 0 || ftruncate(fd, (off_t)size) != 0)
		abort();
	gpu_double->device_bytes += size;
	*memory = map_device_memory(fd, size, true);
	return SUCCESS;
}

void double_damage_pools(void)
{
	struct region *region;

	pthread_mutex_lock(&lock);
	DL_FOREACH (regions, region)
		if (region->fd >= 0 && region->size == MIB)
			region->bytes[100] ^= 1;
	pthread_mutex_unlock(&lock);
}

static int allocate_host(void **memory, size_t size)
{
	ENTER();
	*memory = xmalloc(size);
	add_region((struct region){*memory, *memory, size, .device = -1, .fd = -1});
	return SUCCESS;
}

static int release_host(void *memory)
{
	remove_region(memory);
	free(memory);
	return SUCCESS;
}

static int pin(void *memory, size_t size)
{
	ENTER();
	add_region((struct region){memory, memory, size, .device = -1, .fd = -1});
	return SUCCESS;
}

/* NULL unless it all lies in one region that this device reaches. */
static uint8_t *reach(const void *address, size_t size, int device)
{
	const struct region *region = find_region(address);

	if (!region || (region->device >= 0 && region->device != device))
		return NULL;
	size_t offset = (const uint8_t *)address - region->address;
	return size <= region->size - offset ? region->bytes + offset : NULL;
}

static int check_address(const void *address)
{
	ENTER();
	return reach(address, 1, current_device) ? SUCCESS : INVALID;
}

static int export_memory(void *memory, struct gpu_handle *handle)
{
	const struct region *region = find_region(memory);

	ENTER();
	if (gpu_double->profile == PROFILE_ORIN)
		return UNSUPPORTED;
	if (!region || region->fd < 0)
		return INVALID;
	*handle = (struct gpu_handle){{0}};
	memcpy(handle, &(struct exported){getpid(), region->fd}, sizeof(struct exported));
	return SUCCESS;
}

static int import_memory(const struct gpu_handle *handle, void **memory, size_t *size)
{
	struct exported exported;
	char path[64];

	ENTER();
	if (gpu_double->profile == PROFILE_ORIN)
		return UNSUPPORTED;
	memcpy(&exported, handle, sizeof(exported));
	snprintf(path, sizeof(path), "/proc/%d/fd/%d", exported.pid, exported.fd);
	int fd = exported.pid == getpid() ? -1 : open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return INVALID;
	*size = lseek(fd, 0, SEEK_END);
	*memory = map_device_memory(fd, *size, false);
	close(fd);
	return SUCCESS;
}

static int create_stream(void **handle)
{
	ENTER();
	struct double_stream *stream = *handle = xcalloc(1, sizeof(*stream));
	stream->device = current_device;
	gpu_double->resources++;
	return SUCCESS;
}

static int destroy_stream(void *handle)
{
	assert(!((struct double_stream *)handle)->operations);
	free(handle);
	gpu_double->resources--;
	return SUCCESS;
}

static int enqueue(struct double_stream *stream, struct queued_operation operation)
{
	ENTER();
	if (stream->device != current_device)
		return INVALID;
	struct queued_operation *kept =
		memcpy(xmalloc(sizeof(operation)), &operation, sizeof(operation));
	DL_APPEND(stream->operations, kept);
	return SUCCESS;
}

static int copy(void *stream, void *to, const void *from, size_t size)
{
	return enqueue(stream, (struct queued_operation){.copy = {to, from, size, 0}});
}

static int launch(void *stream, const struct crc_tables *tables, const struct gpu_piece *pieces,
                  uint32_t *shares, size_t count)
{
	gpu_double->launches++;
	return enqueue(stream, (struct queued_operation){.tables = tables,
	                                                 .pieces = pieces,
	                                                 .shares = shares,
	                                                 .count = count});
}

/* The copy engines take pageable host memory too. */
static int run_copy(const struct gpu_piece *work, int device)
{
	uint8_t *to = find_region(work->to) ? reach(work->to, work->size, device) : work->to;
	const uint8_t *from =
		find_region(work->from) ? reach(work->from, work->size, device) : work->from;

	if (!to || !from)
		return INVALID;
	memcpy(to, from, work->size);
	if (to != work->to && from == work->from)
		gpu_double->uploaded_bytes += work->size;
	if (to != work->to && use_up(&gpu_double->flips))
		to[work->size / 2] ^= 4;
	return SUCCESS;
}

static int run_kernel(const struct queued_operation *kernel, int device)
{
	const struct crc_tables *tables = (void *)reach(kernel->tables, sizeof(*tables), device);

	for (size_t i = 0; i < kernel->count; i++) {
		struct gpu_piece piece = kernel->pieces[i];
		uint32_t share = 0;

		piece.to = reach(piece.to, piece.size, device);
		piece.from = reach(piece.from, piece.size, device);
		if (!tables || !piece.to || !piece.from)
			return ILLEGAL_ADDRESS;
		if (use_up(&gpu_double->kernel_flips))
			*(uint8_t *)piece.from ^= 4;
		for (int lane = 0; lane < PIECE_LANES; lane++)
			share ^= copy_lane(tables, &tables->steps, &piece, lane);
		kernel->shares[i] = crc_shift(tables, share, piece.after);
	}
	return SUCCESS;
}

static int wait_for(void *handle)
{
	struct double_stream *stream = handle;
	int code = enter();

	gpu_double->waits++;
	while (stream->operations) {
		struct queued_operation *operation = stream->operations;

		if (!code)
			code = operation->count ? run_kernel(operation, stream->device)
			                        : run_copy(&operation->copy, stream->device);
		DL_DELETE(stream->operations, operation);
		free(operation);
	}
	return code;
}

/* An event is the stream that it was last recorded on. */
static int create_event(void **event)
{
	ENTER();
	*event = xcalloc(1, sizeof(struct double_stream *));
	gpu_double->resources++;
	return SUCCESS;
}

static int destroy_event(void *event)
{
	free(event);
	gpu_double->resources--;
	return SUCCESS;
}

static int record(void *event, void *stream)
{
	ENTER();
	*(struct double_stream **)event = stream;
	return SUCCESS;
}

static int poll_event(void *event, bool *passed)
{
	const struct double_stream *stream = *(struct double_stream **)event;

	ENTER();
	*passed = !stream || !stream->operations;
	return SUCCESS;
}

const struct gpu_runtime gpu_runtime = {
	.explain = explain,
	.count_devices = count_devices,
	.describe = describe,
	.current = current,
	.select = select_device,
	.free_memory = free_memory,
	.allocate = allocate,
	.release = remove_region,
	.allocate_host = allocate_host,
	.release_host = release_host,
	.pin = pin,
	.unpin = remove_region,
	.check_address = check_address,
	.export_memory = export_memory,
	.import_memory = import_memory,
	.close_import = remove_region,
	.create_stream = create_stream,
	.destroy_stream = destroy_stream,
	.copy = copy,
	.launch = launch,
	.wait = wait_for,
	.create_event = create_event,
	.destroy_event = destroy_event,
	.record = record,
	.poll = poll_event,
};
