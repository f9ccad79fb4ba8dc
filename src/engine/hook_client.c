#include "engine/hook_client.h"
#include "engine/server_slot.h"

#include <kvyard/kvyard.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <unistd.h>

#define ALIGNMENT (2 * MIB)

_Static_assert(HOOK_SLOTS == ENGINE_MAX_SLOTS + 1, "each slot and the scratch need a command");

struct hook *hook_create(size_t slots, size_t context, struct error *error)
{
	uint64_t tokens = roundup(sizeof(struct hook_memory), ALIGNMENT);
	uint64_t buffers = tokens + roundup((slots + 1) * context * sizeof(int32_t), ALIGNMENT);
	uint64_t snapshot = buffers + TRANSFER_BUFFERS * KVY_MAX_BLOCK_BYTES;
	uint64_t size = snapshot + SNAPSHOT_MAX_BYTES;
	int fd = memfd_create("kvyard-hook", MFD_CLOEXEC);
	char *memory = fd >= 0 && ftruncate(fd, (off_t)size) == 0
	                       ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0)
	                       : MAP_FAILED;

	if (memory == MAP_FAILED) {
		error_format(error, "there is no shared memory for the hook: %m");
		if (fd >= 0)
			close(fd);
		return NULL;
	}
	madvise(memory, size, MADV_DONTDUMP);
	struct hook *hook = xmalloc(sizeof(*hook));
	*hook = (struct hook){
		.shared = (struct hook_memory *)memory,
		.fd = fd,
		.snapshot = memory + snapshot,
		.snapshot_lock = PTHREAD_MUTEX_INITIALIZER,
		.buffer_lock = PTHREAD_MUTEX_INITIALIZER,
		.buffer_returned = PTHREAD_COND_INITIALIZER,
	};
	for (size_t i = 0; i < TRANSFER_BUFFERS; i++)
		hook->free_buffers[hook->free_count++] = memory + buffers + i * KVY_MAX_BLOCK_BYTES;
	hook->shared->version = HOOK_VERSION;
	hook->shared->size = size;
	hook->shared->tokens_offset = tokens;
	hook->shared->tokens_capacity = context;
	return hook;
}

void hook_destroy(struct hook *hook)
{
	if (!hook)
		return;
	munmap(hook->shared, hook->shared->size);
	close(hook->fd);
	free(hook);
}

void hook_free_snapshot(struct hook *hook)
{
	madvise(hook->snapshot, SNAPSHOT_MAX_BYTES, MADV_REMOVE);
}

char *hook_take_buffer(struct hook *hook)
{
	pthread_mutex_lock(&hook->buffer_lock);
	while (hook->free_count == 0)
		pthread_cond_wait(&hook->buffer_returned, &hook->buffer_lock);
	char *buffer = hook->free_buffers[--hook->free_count];
	pthread_mutex_unlock(&hook->buffer_lock);
	return buffer;
}

void hook_return_buffer(struct hook *hook, char *buffer)
{
	pthread_mutex_lock(&hook->buffer_lock);
	hook->free_buffers[hook->free_count++] = buffer;
	pthread_cond_signal(&hook->buffer_returned);
	pthread_mutex_unlock(&hook->buffer_lock);
}

/* The server holds back an action on a busy slot, so the idle scratch slot carries most. */
static bool run(struct hook *hook, unsigned slot, struct hook_command *command)
{
	bool writes = command->operation == HOOK_WRITE_TOKENS;
	unsigned carrier = writes || command->operation == HOOK_READ_TOKENS ? slot : SCRATCH_SLOT;

	hook->shared->commands[slot] = *command;
	bool answered = slot_act(hook->socket, carrier, writes ? "restore" : "save",
	                         json_pack("{s:o}", "filename", json_sprintf("%u", slot)));
	*command = hook->shared->commands[slot];
	hook->shared->commands[slot].operation = 0;
	return answered && command->succeeded;
}

static uint64_t offset_of(const struct hook *hook, const char *data)
{
	return (uint64_t)(data - (const char *)hook->shared);
}

static struct hook_command command_for(const struct hook *hook, enum hook_operation operation,
                                       const struct block_run *blocks)
{
	return (struct hook_command){.operation = operation,
	                             .first = (uint32_t)blocks->first,
	                             .end = (uint32_t)blocks->end,
	                             .offset = offset_of(hook, blocks->data),
	                             .stride = blocks->stride,
	                             .size = blocks->last_size};
}

static bool has_attention(const struct hook *hook, const struct block_run *blocks)
{
	return hook->shared->layout.block_bytes > 0 && blocks->first < blocks->end;
}

bool hook_measure(struct hook *hook, unsigned slot)
{
	return run(hook, slot, &(struct hook_command){.operation = HOOK_MEASURE});
}

bool hook_export(struct hook *hook, unsigned slot, struct block_run *blocks)
{
	blocks->last_size = 0;
	struct hook_command command = command_for(hook, HOOK_EXPORT, blocks);
	bool done = !has_attention(hook, blocks) || run(hook, slot, &command);

	blocks->last_size = command.size;
	return done;
}

bool hook_import(struct hook *hook, unsigned slot, const struct block_run *blocks,
                 const kvy_block *stored)
{
	struct hook_command command = command_for(hook, HOOK_IMPORT, blocks);
	size_t count =
		stored ? (MAX(blocks->end, blocks->first) - blocks->first) / BLOCK_TOKENS : 0;

	for (size_t i = 0; i < MIN(count, HOOK_NAMED_BLOCKS); i++)
		command.generations[i] = stored[i].generation;

	return !has_attention(hook, blocks) || run(hook, slot, &command);
}

size_t hook_save_snapshot(struct hook *hook, unsigned slot, size_t position, char *data)
{
	struct hook_command command = {.operation = HOOK_SAVE_SNAPSHOT,
	                               .end = (uint32_t)position,
	                               .offset = offset_of(hook, data),
	                               .size = SNAPSHOT_MAX_BYTES - (data - hook->snapshot)};

	return run(hook, slot, &command) ? command.size : 0;
}

bool hook_load_snapshot(struct hook *hook, unsigned slot, const char *data, size_t size)
{
	return run(hook, slot,
	           &(struct hook_command){.operation = HOOK_LOAD_SNAPSHOT,
	                                  .offset = offset_of(hook, data),
	                                  .size = size});
}

const int32_t *hook_read_tokens(struct hook *hook, unsigned slot, size_t *count)
{
	struct hook_command command = {.operation = HOOK_READ_TOKENS};

	if (!run(hook, slot, &command))
		return NULL;
	*count = command.end;
	return hook_tokens(hook->shared, slot);
}

bool hook_write_tokens(struct hook *hook, unsigned slot, const int32_t *tokens, size_t count)
{
	memcpy(hook_tokens(hook->shared, slot), tokens, count * sizeof(*tokens));
	return run(hook, slot,
	           &(struct hook_command){.operation = HOOK_WRITE_TOKENS, .end = (uint32_t)count});
}

uint32_t hook_replay(struct hook *hook, unsigned slot, const int32_t *tokens, size_t count)
{
	memcpy(hook_tokens(hook->shared, slot), tokens, count * sizeof(*tokens));
	hook->shared->replays[slot] = (struct hook_replay){.count = (uint32_t)count};
	return REPLAY_SEED + slot;
}

void hook_begin_reply(struct hook *hook, unsigned slot, uint32_t seed)
{
	struct hook_reply *reply = &hook->shared->replies[slot];

	reply->seed = seed;
	reply->dead_end = false;
	reply->running = true;
}

bool hook_end_reply(struct hook *hook, unsigned slot)
{
	hook->shared->replies[slot].running = false;
	return !hook->shared->replies[slot].dead_end;
}
