#include "link/link.h"
#include "base/memory.h"
#include "block/checksum.h"

#include <criterion/criterion.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

#define FRAMES 12

/* Frames of every type, end to end. */
static uint8_t stream[8192];
static size_t starts[FRAMES + 1];
static unsigned seed = 1;

static size_t below(size_t bound)
{
	return (size_t)rand_r(&seed) % bound;
}

static void queue_request(struct link *link, enum frame_type type, size_t count)
{
	struct link_request *request =
		link_compose(link, type, KVY_OK, sizeof(*request) + count * sizeof(struct wanted));

	*request = (struct link_request){.timeout_ms = below(KVY_MAX_WAIT_MS), .flags = below(4)};
	for (size_t i = 0; i < count; i++)
		request->blocks[i] = (struct wanted){{{below(256)}}, below(1000), 1 + below(1000)};
	link_seal(link, request);
}

static void make_stream(void)
{
	struct link link;

	link_init(&link, -1);
	link_queue(&link, FRAME_SCOPE, KVY_OK, "key\0t\0d\0\0\0\0\0\0\0\0\0\0\0", 19);
	link_queue(&link, FRAME_PEER, KVY_OK, &(struct peer_proof){.epoch = 3},
	           sizeof(struct peer_proof));
	queue_request(&link, FRAME_LOOKUP, 5);
	queue_request(&link, FRAME_GET, 2);
	queue_request(&link, FRAME_PUT, 3);
	queue_request(&link, FRAME_RESERVE, 1);
	link_queue(&link, FRAME_DATA, KVY_OK, &(struct data_head){9}, sizeof(struct data_head));
	link_queue(&link, FRAME_COMMIT, KVY_OK, &(struct commit){7}, sizeof(struct commit));
	link_queue(&link, FRAME_RELEASE, KVY_OK, NULL, 0);
	link_queue(&link, FRAME_OWNER, KVY_OK, "t\0d", 4);
	link_queue(&link, FRAME_RESULT, KVY_MISS_ABSENT, &(struct hit){1, 2}, sizeof(struct hit));
	link_queue(&link, FRAME_BLOCK, KVY_OK, &(struct block_head){{1, 2}, 3},
	           sizeof(struct block_head));
	memcpy(stream, link.out.bytes, link.out.end);
	for (size_t i = 0; i < FRAMES; i++)
		starts[i + 1] = starts[i] + sizeof(struct frame_header) +
		                ((struct frame_header *)(stream + starts[i]))->size;
	link_finish(&link);
}

TestSuite(frames, .init = make_stream);

static int open_pair(struct link *link)
{
	int pair[2];

	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	link_init(link, pair[0]);
	return pair[1];
}

/* How many frames arrive, in random pieces, before the link breaks. Each must be the stream's. */
static size_t frames_accepted(const uint8_t *bytes, size_t size)
{
	struct link link;
	struct frame frame;
	int other = open_pair(&link);
	size_t count = 0;

	for (enum flow flow; (flow = link_receive(&link, &frame)) != FLOW_BROKEN;) {
		size_t piece = 1 + below(200);

		piece = MIN(piece, size);
		if (flow == FLOW_DONE) {
			cr_assert(count < FRAMES);
			cr_assert_eq(frame.size, starts[count + 1] - starts[count] -
			                                 sizeof(struct frame_header));
			cr_assert(memcmp(frame.body, stream + starts[++count] - frame.size,
			                 frame.size) == 0);
		} else if (piece) {
			cr_assert_eq(write(other, bytes, piece), (ssize_t)piece);
			bytes += piece;
			size -= piece;
		} else {
			shutdown(other, SHUT_WR);
		}
	}
	close(other);
	link_finish(&link);
	return count;
}

static size_t frame_at(size_t offset)
{
	size_t frame = 0;

	while (frame < FRAMES && starts[frame + 1] <= offset)
		frame++;
	return frame;
}

Test(frames, arrive_whole_and_a_truncated_one_does_not)
{
	for (size_t size = 0; size <= starts[FRAMES]; size++)
		cr_assert_eq(frames_accepted(stream, size), frame_at(size));
}

Test(frames, stop_at_any_flipped_byte)
{
	for (size_t at = 0; at < starts[FRAMES]; at++) {
		uint8_t bit = 1 << below(8);

		stream[at] ^= bit;
		cr_assert_eq(frames_accepted(stream, starts[FRAMES]), frame_at(at));
		stream[at] ^= bit;
	}
}

Test(frames, stop_at_a_duplicate_or_a_gap)
{
	uint8_t edited[2 * sizeof(stream)];

	for (size_t kept = 1; kept < FRAMES; kept++) {
		for (size_t resumed = kept - 1; resumed <= kept + 1; resumed += 2) {
			size_t rest = starts[FRAMES] - starts[resumed];

			memcpy(edited, stream, starts[kept]);
			memcpy(edited + starts[kept], stream + starts[resumed], rest);
			cr_assert_eq(frames_accepted(edited, starts[kept] + rest), kept);
		}
	}
}

Test(frames, are_all_refused_when_rotated)
{
	memcpy(stream + starts[FRAMES], stream, starts[FRAMES]);
	for (size_t shift = 1; shift < starts[FRAMES]; shift++)
		cr_assert_eq(frames_accepted(stream + shift, starts[FRAMES]), 0);
}

Test(frames, past_a_limit_are_refused_by_their_header)
{
	struct frame_header header = {.type = FRAME_LOOKUP,
	                              .size = sizeof(struct link_request) +
	                                      KVY_MAX_CHAIN * sizeof(struct wanted)};

	cr_assert(frame_header_valid(&header, 0));
	header.size += sizeof(struct wanted);
	cr_assert_not(frame_header_valid(&header, 0));
	cr_assert_not(frame_header_valid(
		&(struct frame_header){.type = FRAME_SCOPE, .size = MAX_SCOPE_SIZE + 1}, 0));
	cr_assert_not(frame_header_valid(&(struct frame_header){.type = 13}, 0));
}

static void cut_into_runs(uint8_t *bytes, size_t size, size_t longest, struct iovec *runs)
{
	size_t count = 0;

	for (size_t at = 0; at < size; at += runs[count++].iov_len) {
		size_t length = 1 + below(longest);

		runs[count] = (struct iovec){bytes + at, MIN(length, size - at)};
	}
}

Test(payloads, move_between_any_runs_with_their_checksum_and_spare_the_next_frame)
{
	static uint8_t sent[3 * LINK_PIECE], received[sizeof(sent)];
	static struct iovec from[sizeof(sent) / 8], to[sizeof(sent) / 8];
	struct link sender, receiver;
	struct frame frame;

	link_init(&sender, open_pair(&receiver));
	for (size_t i = 0; i < sizeof(sent); i++)
		sent[i] = below(256);
	for (int round = 0; round < 60; round++) {
		size_t size = 1 + below(sizeof(sent) >> below(12));
		struct payload out = {.runs = from, .left = size};
		struct payload in = {.runs = to, .left = size};

		cut_into_runs(sent, size, (size_t)40 << below(14), from);
		cut_into_runs(received, size, (size_t)40 << below(14), to);
		memset(received, 0, size);
		link_queue(&sender, FRAME_DATA, KVY_OK, &(struct data_head){size},
		           sizeof(struct data_head));
		link_send(&sender, &out);
		cr_assert_eq(link_receive(&receiver, &frame), FLOW_DONE);
		for (bool closed = false; in.left || !closed;) {
			if (link_send(&sender, &out) == FLOW_DONE && !closed) {
				link_queue(&sender, FRAME_RELEASE, KVY_OK, NULL, 0);
				link_send(&sender, &out);
				closed = true;
			}
			cr_assert_neq(link_receive_payload(&receiver, &in), FLOW_BROKEN);
		}
		cr_assert_eq(link_send(&sender, &out), FLOW_DONE);
		cr_assert(memcmp(sent, received, size) == 0);
		cr_assert_eq(in.checksum, checksum_extend(0, sent, size));
		cr_assert(link_receive(&receiver, &frame) == FLOW_DONE &&
		          frame.type == FRAME_RELEASE);
	}
	link_finish(&sender);
	link_finish(&receiver);
}
