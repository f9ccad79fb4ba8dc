#include "engine/reasoning.h"

#include <criterion/criterion.h>
#include <string.h>
#include <sys/param.h>

/* The result must not depend on how the reply is cut into pieces. */
static void expect(const char *reply, const char *reasoning, const char *content)
{
	size_t size = strlen(reply);

	for (size_t step = 1; step <= size; step++) {
		struct reasoning_splitter splitter = {0};
		struct delta *whole = delta_create();

		for (size_t at = 0; at < size; at += step) {
			struct delta *piece = delta_create();

			evbuffer_add(piece->content, reply + at, MIN(step, size - at));
			reasoning_split(&splitter, piece, at + step >= size);
			delta_append(whole, piece);
		}
		json_t *message = delta_message(whole, true);
		json_t *expected =
			json_pack("{s:s,s:s*}", "content", content, "reasoning_content", reasoning);
		cr_assert(json_equal(message, expected), "'%s' in pieces of %zu", reply, step);
		json_decref(message);
		json_decref(expected);
		delta_destroy(whole);
	}
}

Test(reasoning, comes_apart_from_the_answer)
{
	expect("\n<think>a </b></think>\n\nYes <think>", "a </b>", "Yes <think>");
	expect("[THINK]a[/THINK]b", "a", "b");
	expect("<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>final<|message|>"
	       "b",
	       "a", "b");
	expect("<|channel|>final<|message|>b", NULL, "b");
}

Test(reasoning, loses_nothing_of_a_reply_that_is_cut_or_has_none)
{
	expect("<think>a</thi", "a</thi", "");
	expect("<thi", NULL, "<thi");
	expect("  <thing>", NULL, "  <thing>");
	expect("                    a", NULL, "                    a");
}
