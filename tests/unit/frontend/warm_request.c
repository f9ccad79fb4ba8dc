#include "frontend/admin/warm_request.h"

#include <criterion/criterion.h>
#include <string.h>

#define CHAT "/v1/chat/completions"
#define USER "{'role':'user','content':'.'}"

/* In single quotes, to be readable. */
static json_t *parse(const char *text)
{
	char *copy = xstrdup(text);

	for (char *at = copy; (at = strchr(at, '\''));)
		*at = '"';
	json_t *json = json_loads(copy, 0, NULL);
	cr_assert_not_null(json, "%s", text);
	free(copy);
	return json;
}

/* wanted is NULL where only the path matters. */
static void expect(const char *given, const char *path, const char *wanted)
{
	json_t *request = parse(given), *result = wanted ? parse(wanted) : NULL;
	struct error error;

	cr_assert_str_eq(warm_request_prepare(request, "m", &error), path, "%s", given);
	cr_assert(!wanted || json_equal(request, result), "%s", given);
	json_decref(result);
	json_decref(request);
}

static void expect_refusal(const char *given, const char *words)
{
	json_t *request = parse(given);
	struct error error;

	cr_assert_null(warm_request_prepare(request, "m", &error));
	cr_assert_not_null(strstr(error.message, words), "%s", error.message);
	json_decref(request);
}

Test(warm_request, a_system_message_alone_gets_a_users_turn_in_every_api)
{
	expect("{'messages':[{'role':'system','content':'s'}]}", CHAT,
	       "{'messages':[{'role':'system','content':'s'}," USER
	       "],'model':'m','max_tokens':1}");
	expect("{'system':'s'}", "/v1/messages",
	       "{'system':'s','messages':[" USER "],'model':'m','max_tokens':1}");
	expect("{'instructions':'s','input':''}", "/v1/responses",
	       "{'instructions':'s','input':[" USER "],'model':'m','max_output_tokens':1}");
}

Test(warm_request, what_shapes_only_the_reply_goes_and_the_rest_stays)
{
	expect("{'model':'gpt-4o','prompt':'p','stream':true,'n':4,'max_tokens':900,'echo':true,"
	       "'cache_salt':'x'}",
	       "/v1/completions", "{'model':'m','prompt':'p','max_tokens':1,'cache_salt':'x'}");
	expect("{'messages':[{'role':'user','content':'document'}],'max_completion_tokens':9}",
	       CHAT,
	       "{'messages':[{'role':'user','content':'document'}],'model':'m','max_tokens':1}");
}

Test(warm_request, tools_and_parts_tell_the_api)
{
	expect("{'tools':[{'type':'function','function':{'name':'f'}}]}", CHAT, NULL);
	expect("{'tools':[{'type':'function','name':'f'}]}", "/v1/responses", NULL);
	expect("{'tools':[{'name':'f','input_schema':{}}]}", "/v1/messages", NULL);
	expect("{'messages':[{'role':'user','content':[{'type':'tool_result'}]}]}", "/v1/messages",
	       NULL);
	expect("{'messages':[{'role':'system','content':'s'}],'thinking':{}}", CHAT, NULL);
	expect("{'prompt':[1,2,3],'messages':null}", "/v1/completions", NULL);
}

Test(warm_request, one_that_names_no_single_prefix_is_refused)
{
	expect_refusal("{'model':'m'}", "no 'messages'");
	expect_refusal("{'prompt':['a','b']}", "several");
	expect_refusal("{'prompt':'a','cache_prompt':false}", "cache_prompt");
}

static bool same_digest(const char *first, const char *second, uint8_t second_key)
{
	json_t *a = parse(first), *b = parse(second);
	const struct digest digests[] = {warm_request_digest(a, &(struct digest){{0}}),
	                                 warm_request_digest(b, &(struct digest){{second_key}})};

	json_decref(a);
	json_decref(b);
	return memcmp(&digests[0], &digests[1], sizeof(digests[0])) == 0;
}

Test(warm_request, the_digest_covers_every_field_and_the_key)
{
	cr_assert(same_digest("{'system':'a','tools':[]}", "{'tools':[], 'system':'a'}", 0));
	cr_assert_not(same_digest("{'system':'a'}", "{'system':'a'}", 1));
	cr_assert_not(same_digest("{'documents':['a']}", "{'documents':['b']}", 0));
	cr_assert_not(same_digest("{'messages':[{'name':'a'}]}", "{'messages':[{'name':'b'}]}", 0));
	cr_assert_not(same_digest("{'tools':[{'a':1,'b':2}]}", "{'tools':[{'b':2,'a':1}]}", 0));
}
