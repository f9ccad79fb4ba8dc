#include "bus/batch.h"
#include "base/memory.h"
#include "base/table.h"
#include "bus/subjects.h"

#include <stdio.h>

#define LENGTH_SIZE 2
#define MAX_BATCH (32 * KIB)
/* So that the peer works on the first requests while this side reads the next. */
#define MAX_FRAMES 24
#define MAX_BATCHED_FRAME (8 * KIB)

struct batch {
	char peer[MEMBER_NAME_SIZE];
	size_t size, frames;
	UT_hash_handle hh;
	uint8_t data[MAX_BATCH];
};

struct batches {
	frame_handler *publish;
	void *context;
	struct batch *pending;
	struct timer *timer;
};

static void append_length(struct batch *batch, size_t length)
{
	batch->data[batch->size++] = (uint8_t)length;
	batch->data[batch->size++] = (uint8_t)(length >> 8);
}

static size_t length_at(const uint8_t *data)
{
	return (size_t)(data[0] | data[1] << 8);
}

static void send_batch(const struct batches *batches, struct batch *batch)
{
	if (batch->size > 0)
		batches->publish(batches->context, batch->peer, batch->data, batch->size);
	batch->size = batch->frames = 0;
}

void batches_flush(struct batches *batches)
{
	struct batch *batch, *next;

	TABLE_DRAIN (batches->pending, batch, next) {
		send_batch(batches, batch);
		free(batch);
	}
}

static void on_turn_ended(void *batches)
{
	batches_flush(batches);
}

struct batches *batches_create(struct loop *loop, frame_handler *publish, void *context)
{
	struct batches *batches = xmalloc(sizeof(*batches));

	*batches =
		(struct batches){publish, context, NULL, timer_new(loop, on_turn_ended, batches)};
	return batches;
}

void batches_destroy(struct batches *batches)
{
	struct batch *batch, *next;

	TABLE_DRAIN (batches->pending, batch, next)
		free(batch);
	timer_free(batches->timer);
	free(batches);
}

static struct batch *open_batch(struct batches *batches, const char *peer)
{
	struct batch *batch = xmalloc(sizeof(*batch));

	snprintf(batch->peer, sizeof(batch->peer), "%s", peer);
	batch->size = batch->frames = 0;
	if (!batches->pending)
		timer_once(batches->timer, 0);
	HASH_ADD_STR(batches->pending, peer, batch);
	return batch;
}

void batches_add(struct batches *batches, const char *peer, const void *data, size_t size,
                 bool may_wait)
{
	bool waits = may_wait && size <= MAX_BATCHED_FRAME;
	struct batch *batch;

	HASH_FIND_STR(batches->pending, peer, batch);
	if (batch && (!waits || batch->size + LENGTH_SIZE + size > MAX_BATCH))
		send_batch(batches, batch);
	if (!waits) {
		batches->publish(batches->context, peer, data, size);
		return;
	}
	if (!batch)
		batch = open_batch(batches, peer);
	if (batch->size == 0)
		append_length(batch, 0);
	append_length(batch, size);
	memcpy(batch->data + batch->size, data, size);
	batch->size += size;
	if (++batch->frames == MAX_FRAMES)
		send_batch(batches, batch);
}

void batch_split(const char *peer, const void *data, size_t size, frame_handler *receive,
                 void *context)
{
	const uint8_t *bytes = data;

	if (size < LENGTH_SIZE || length_at(bytes) != 0) {
		receive(context, peer, data, size);
		return;
	}
	for (size_t at = LENGTH_SIZE; size - at >= LENGTH_SIZE;) {
		size_t length = length_at(bytes + at);

		at += LENGTH_SIZE;
		if (length > size - at)
			return;
		receive(context, peer, bytes + at, length);
		at += length;
	}
}
