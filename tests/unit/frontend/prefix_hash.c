#include "frontend/policy/prefix_hash.h"
#include "base/memory.h"

#include <criterion/criterion.h>
#include <string.h>

static const struct digest seed;

/* A chat of a message of 600 bytes, then one with these members, then one of 600 again. */
static struct prefix_hashes marks_with(const char *request_members, const char *message_members)
{
	char *text = xformat("{\"messages\": [{\"role\": \"user\", \"content\": \"%0600d\"},"
	                     "{\"role\": \"assistant\"%s}, {\"content\": \"%0600d\"}]%s}",
	                     0, message_members, 0, request_members);
	json_t *request = json_loads(text, 0, NULL);
	struct prefix_hashes prefixes;

	cr_assert(request, "%s", text);
	prefix_hash_request(&prefixes, &seed, request);
	json_decref(request);
	free(text);
	return prefixes;
}

static size_t shared(struct prefix_hashes first, struct prefix_hashes second)
{
	size_t count = 0;

	while (count < first.count && first.hashes[count] == second.hashes[count])
		count++;
	return count;
}

Test(prefixes, of_a_plain_chat_are_those_of_its_roles_and_contents)
{
	static const char text[] = "user\0hi\0";
	json_t *request = json_pack("{s:[{ss ss}]}", "messages", "role", "user", "content", "hi");
	struct prefix_hashes chat, plain;

	prefix_hash_request(&chat, &seed, request);
	prefix_hash_text(&plain, &seed, text, sizeof(text) - 1);
	cr_assert_eq(chat.whole, plain.whole);
	json_decref(request);
}

Test(prefixes, ignore_fields_that_are_null_or_empty)
{
	struct prefix_hashes echoed =
		marks_with(",\"tools\":[],\"chat_template_kwargs\":{},\"reasoning_effort\":null",
	                   ",\"tool_calls\":null,\"reasoning_content\":\"\",\"content\":null");

	cr_assert_eq(echoed.whole, marks_with("", "").whole);
}

Test(prefixes, start_with_the_tools_in_the_order_of_their_keys)
{
	static const char tools[] = "{\"a\":1,\"b\":2}";
	struct prefix_hashes first = marks_with(",\"tools\":[{\"a\":1,\"b\":2}]", "");

	cr_assert_eq(first.size, marks_with("", "").size + strlen(tools));
	cr_assert_eq(shared(first, marks_with(",\"tools\":[ {\"a\": 1, \"b\": 2} ]", "")), 4);
	cr_assert_eq(shared(first, marks_with(",\"tools\":[{\"b\":2,\"a\":1}]", "")), 0);
}

Test(prefixes, part_where_calls_and_reasoning_differ)
{
	static const char *const pairs[][2] = {
		{",\"tool_calls\":[{\"id\":\"a\"}]", ",\"tool_calls\":[{\"id\":\"b\"}]"},
		{",\"tool_call_id\":\"a\"", ",\"tool_call_id\":\"b\""},
		{",\"reasoning_content\":\"a\"", ",\"reasoning_content\":\"b\""},
	};

	for (size_t i = 0; i < COUNT_OF(pairs); i++)
		cr_assert_eq(shared(marks_with("", pairs[i][0]), marks_with("", pairs[i][1])), 2,
		             "%s", pairs[i][0]);
}

Test(prefixes, all_differ_with_the_options_of_the_template)
{
	static const char *const options[] = {
		"",
		",\"reasoning_effort\":\"low\"",
		",\"reasoning_effort\":\"high\"",
		",\"chat_template_kwargs\":{\"enable_thinking\":true}",
		",\"chat_template_kwargs\":{\"enable_thinking\":false}",
	};

	for (size_t i = 0; i < COUNT_OF(options); i++)
		for (size_t j = 0; j < COUNT_OF(options); j++)
			cr_assert_eq(shared(marks_with(options[i], ""), marks_with(options[j], "")),
			             i == j ? 4 : 0);
}
