#include "engine/escape.h"
#include "base/memory.h"
#include "engine/hook/protocol.h"

#include <criterion/criterion.h>
#include <string.h>

static void expect(const char *text, bool controls, const char *expected)
{
	const struct span list[] = {{"<s>", 3}, {"</s>", 4}, {"<s>x", 4}, {"é", 2}, {"", 0}};
	struct escapes escapes;

	escapes_init(&escapes, list, 5, true);
	json_t *escaped = escape_text(&escapes, (struct span){text, strlen(text)}, controls);
	cr_assert_str_eq(json_string_value(escaped), expected);
	json_decref(escaped);
	escapes_finish(&escapes);
}

Test(escape, marks_each_control_token_after_its_first_character)
{
	expect("", true, "");
	expect("a<s", true, "a<s");
	expect("<<s>x</s>", true, "<<" TEXT_MARK "s>x<" TEXT_MARK "/s>");
	expect("é", true, "é" TEXT_MARK);
}

Test(escape, a_completion_keeps_its_control_tokens_but_not_a_bare_mark)
{
	expect("<s>" TEXT_MARK, false, "<s>" TEXT_MARK TEXT_LITERAL);
}

Test(escape, reaches_keys_and_values_up_to_the_limit_of_depth)
{
	json_t *json = json_pack("{s:[s,i]}", "<s>", "<s>", 1);
	json_t *expected = json_pack("{s:[s,i]}", "<" TEXT_MARK "s>", "<" TEXT_MARK "s>", 1);
	struct escapes escapes;

	escapes_init(&escapes, &(struct span){"<s>", 3}, 1, true);
	for (int depth = 2; depth < ESCAPE_MAX_DEPTH; depth++) {
		json = json_pack("[o]", json);
		expected = json_pack("[o]", expected);
	}
	json_t *escaped = escape_json(&escapes, json);
	cr_assert(json_equal(escaped, expected));
	json = json_pack("[o]", json);
	cr_assert_null(escape_json(&escapes, json));
	json_decref(json);
	json_decref(escaped);
	json_decref(expected);
	escapes_finish(&escapes);
}

Test(escape, sees_each_json_escape_that_could_spell_a_control_token)
{
	const struct {
		const char *json;
		bool hides;
	} cases[] = {{"<\\/s>", true},
	             {"\\u003c/s>", true},
	             {"a\\nb\\\"", false},
	             {"\\\\u", false},
	             {"</s>\\", false}};
	struct escapes escapes;

	escapes_init(&escapes, &(struct span){"</s>", 4}, 1, true);
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct span json = {cases[i].json, strlen(cases[i].json)};

		cr_assert_eq(escape_may_hide_control(&escapes, json), cases[i].hides, "%s",
		             json.bytes);
	}
	escapes_finish(&escapes);
}
