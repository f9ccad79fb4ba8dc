#include "bus/batch.h"
#include "base/memory.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

static char heard[4096]; /* each frame's peer and first byte, and a bar after each message */

static void receive(UNUSED void *context, const char *peer, const void *data, size_t size)
{
	size_t length = strlen(heard);

	snprintf(heard + length, sizeof(heard) - length, "%s%.*s", peer, size > 0,
	         (const char *)data);
}

static void publish(void *context, const char *peer, const void *data, size_t size)
{
	batch_split(peer, data, size, receive, context);
	receive(context, "|", "", 0);
}

static void add(struct batches *batches, const char *peer, char mark, size_t size, bool may_wait)
{
	static char frame[16 * KIB];

	memset(frame, mark, size);
	batches_add(batches, peer, frame, size, may_wait);
}

Test(batch, a_turn_sends_each_peer_one_message_and_keeps_the_order)
{
	struct loop *loop = loop_create();
	struct batches *batches = batches_create(loop, publish, NULL);

	add(batches, "a", '1', 100, true);
	add(batches, "b", '2', 100, true);
	add(batches, "a", '3', 100, true);
	cr_assert_str_eq(heard, "");
	loop_run_for(loop, MILLISECOND);
	cr_assert_str_eq(heard, "a1a3|b2|");

	*heard = '\0';
	add(batches, "a", '1', 100, true);
	add(batches, "a", '2', 100, false);
	add(batches, "a", '3', 100, true);
	add(batches, "a", '4', 16 * KIB, true);
	for (size_t i = 0; i < 4; i++)
		add(batches, "a", '5', 8 * KIB, true);
	batches_flush(batches);
	cr_assert_str_eq(heard, "a1|a2|a3|a4|a5a5a5|a5|");
	batches_destroy(batches);
	loop_destroy(loop);
}

Test(batch, a_cut_batch_gives_only_its_whole_frames)
{
	static const char message[] = "\0\0\2\0xx\3\0yyy";
	static const char *const expected[] = {"",   "",   "",   "",   "ax",
	                                       "ax", "ax", "ax", "ax", "axay"};

	for (size_t size = 2; size < sizeof(message); size++) {
		char *copy = memcpy(xmalloc(size), message, size);

		*heard = '\0';
		batch_split("a", copy, size, receive, NULL);
		cr_assert_str_eq(heard, expected[size - 2]);
		free(copy);
	}
}
