#include "engine/output.h"
#include "base/memory.h"

#include <criterion/criterion.h>
#include <string.h>

#define SPAN(literal) ((struct span){literal, sizeof(literal) - 1})

static void expect_taken(struct output *output, bool last, struct span wanted)
{
	struct span text = output_take(output, last);

	cr_assert_eq(text.size, wanted.size);
	cr_assert_arr_eq(text.bytes, wanted.bytes, wanted.size);
}

Test(output, holds_a_character_until_it_is_whole)
{
	struct output output = {0};

	output_append(&output, SPAN("a\xf0\x9f"));
	expect_taken(&output, false, SPAN("a"));
	output_append(&output, SPAN("\x98"));
	expect_taken(&output, false, SPAN(""));
	output_append(&output, SPAN("\x80\0\xc3"));
	expect_taken(&output, false, SPAN("\xf0\x9f\x98\x80\0"));
	expect_taken(&output, true, SPAN("\xc3"));
	output_finish(&output);
}

Test(output, releases_a_false_start_of_a_stop)
{
	struct output output = {.stops = &SPAN("END"), .stop_count = 1};

	cr_assert_not(output_append(&output, SPAN("the EN")));
	expect_taken(&output, false, SPAN("the "));
	cr_assert_not(output_append(&output, SPAN("E")));
	expect_taken(&output, false, SPAN("EN"));
	cr_assert(output_append(&output, SPAN("ND and more")));
	expect_taken(&output, true, SPAN(""));
	output_finish(&output);
}

static size_t draw(uint64_t *state, size_t bound)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return (*state >> 33) % bound;
}

static struct span draw_text(uint64_t *state, char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		bytes[i] = "abc"[draw(state, 3)];
	return (struct span){bytes, size};
}

static size_t first_stop(struct span text, const struct span *stops, size_t count)
{
	for (size_t at = 0; at < text.size; at++)
		for (size_t i = 0; i < count; i++)
			if (at + stops[i].size <= text.size &&
			    memcmp(text.bytes + at, stops[i].bytes, stops[i].size) == 0)
				return at;
	return text.size;
}

Test(output, streams_exactly_the_text_before_the_first_stop)
{
	uint64_t state = 1;

	for (int round = 0; round < 5000; round++) {
		char stop_bytes[2][6], text[64], streamed[64];
		struct span stops[2];
		struct output output = {.stops = stops, .stop_count = COUNT_OF(stops)};
		size_t fed = 0, sent = 0;

		for (size_t i = 0; i < COUNT_OF(stops); i++)
			stops[i] = draw_text(&state, stop_bytes[i], 1 + draw(&state, 6));
		for (bool last = false; !last;) {
			struct span piece = draw_text(&state, text + fed, draw(&state, 5));

			fed += piece.size;
			bool stopped = output_append(&output, piece);
			cr_assert_eq(stopped, first_stop((struct span){text, fed}, stops, 2) < fed);
			last = stopped || fed > 50;
			struct span ready = output_take(&output, last);
			memcpy(streamed + sent, ready.bytes, ready.size);
			sent += ready.size;
		}
		cr_assert_eq(sent, first_stop((struct span){text, fed}, stops, 2));
		cr_assert_arr_eq(streamed, text, sent);
		output_finish(&output);
	}
}
