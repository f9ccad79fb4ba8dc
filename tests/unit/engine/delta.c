#include "engine/delta.h"

#include <criterion/criterion.h>

static void add(struct delta *whole, const char *choice)
{
	struct delta *piece = delta_create();
	json_t *json = json_loads(choice, 0, NULL);

	delta_add_choice(piece, json);
	delta_append(whole, piece);
	json_decref(json);
}

Test(delta, pieces_of_two_tool_calls_add_up_to_a_message)
{
	struct delta *whole = delta_create();

	add(whole, "{\"delta\": {\"role\": \"assistant\", \"content\": null}}");
	cr_assert(delta_is_empty(whole));
	add(whole, "{\"delta\": {\"tool_calls\": [{\"index\": 0, \"id\": \"a\","
	           " \"function\": {\"name\": \"f\", \"arguments\": \"{\"}}]}}");
	add(whole, "{\"delta\": {\"tool_calls\": [{\"index\": 1, \"id\": \"b\","
	           " \"function\": {\"name\": \"g\"}}]}}");
	add(whole, "{\"delta\": {\"tool_calls\": [{\"index\": 0, \"function\": {\"arguments\": "
	           "\"}\"}}]}}");
	json_t *message = delta_message(whole, true);
	json_t *expected = json_pack("{s:n,s:[{s:s,s:{s:s,s:s}},{s:s,s:{s:s,s:s}}]}", "content",
	                             "tool_calls", "id", "a", "function", "name", "f", "arguments",
	                             "{}", "id", "b", "function", "name", "g", "arguments", "");
	cr_assert(json_equal(message, expected));
	json_decref(message);
	json_decref(expected);
	delta_destroy(whole);
}
