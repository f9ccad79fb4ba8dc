#include "base/words.h"
#include "frontend/api/request_body.h"
#include "frontend/translate/reply_translator.h"
#include "mentions.h"

#include <criterion/criterion.h>

#define RESPONSES "/v1/responses"
#define MESSAGES "/v1/messages"

static struct request_body body;

static void finish(void)
{
	request_body_finish(&body);
	body = (struct request_body){0};
}

TestSuite(translation, .fini = finish);

/* The tests write JSON with apostrophes. */
static char *with_quotes(const char *text)
{
	char *json = xstrdup(text);

	for (char *at = json; (at = strchr(at, '\''));)
		*at = '"';
	return json;
}

static void read_request(const char *path, const char *text)
{
	struct error error;

	finish();
	body = (struct request_body){with_quotes(text), strlen(text), .dialect = dialect_of(path)};
	cr_assert_null(request_body_read(&body, &error), "%s", error.message);
}

static void assert_written(struct engine_form form, const char *wanted)
{
	size_t size;
	char *text = request_body_write(&body, &form, &size), *expected = with_quotes(wanted);

	cr_assert(size == strlen(expected) && memcmp(text, expected, size) == 0, "%.*s", (int)size,
	          text);
	free(expected);
	free(text);
}

static void assert_chat(const char *path, const char *request, const char *wanted)
{
	read_request(path, request);
	cr_assert(body.chat, "%s", body.translation.error.message);
	assert_written((struct engine_form){"m", .translated = true}, wanted);
}

Test(translation, a_turn_of_items_becomes_one_message)
{
	assert_chat(
		RESPONSES,
		"{'model':'m','instructions':'A','input':[{'role':'developer','content':'B'},"
		"{'type':'reasoning','summary':[{'text':'R'}]},{'role':'assistant','content':'C'},"
		"{'type':'function_call','call_id':'1','name':'f','arguments':'{}'}]}",
		"{'model':'m','messages':[{'role':'system','content':[{'type':'text','text':'A'},"
		"{'type':'text','text':'\\n\\n'},{'type':'text','text':'B'}]},{'role':'assistant',"
		"'content':'C','reasoning_content':'R','tool_calls':[{'id':'1','type':'function',"
		"'function':{'name':'f','arguments':'{}'}}],'reasoning':'R'}]}");
}

Test(translation, images_of_tool_results_follow_the_last_result)
{
	assert_chat(
		MESSAGES,
		"{'model':'m','messages':[{'role':'user','content':[{'type':'tool_result',"
		"'tool_use_id':'1','content':[{'type':'image','source':{'type':'url','url':'u'}}]},"
		"{'type':'tool_result','tool_use_id':'2','content':'B'}]}]}",
		"{'model':'m','messages':[{'role':'tool','content':'','tool_call_id':'1'},"
		"{'role':'tool','content':'B','tool_call_id':'2'},{'role':'user','content':"
		"[{'type':'image_url','image_url':{'url':'u'}}]}]}");
}

Test(translation, the_billing_line_goes_and_a_last_assistant_message_is_continued)
{
	assert_chat(MESSAGES,
	            "{'model':'m','system':'x-anthropic-billing-header: "
	            "cch=1;\\r\\n\\r\\nA','messages':"
	            "[{'role':'assistant','content':'B'}],'tool_choice':{'type':'any'},'thinking':"
	            "{'type':'disabled'},'stop_sequences':['x']}",
	            "{'model':'m','messages':[{'role':'system','content':'A'},{'role':'assistant',"
	            "'content':'B'}],'continue_final_message':true,'add_generation_prompt':false,"
	            "'stop':['x'],'chat_template_kwargs':{'enable_thinking':false}}");
}

Test(translation, later_system_text_becomes_the_users_and_stays_in_place)
{
	assert_chat(
		MESSAGES,
		"{'model':'m','system':'A','messages':[{'role':'user','content':'B'},"
		"{'role':'system','content':'C'}]}",
		"{'model':'m','messages':[{'role':'system','content':'A'},{'role':'user','content':"
		"[{'type':'text','text':'B'},{'type':'text','text':'\\n\\n'},"
		"{'type':'text','text':'C'}]}]}");
	assert_chat(RESPONSES,
	            "{'model':'m','input':[{'role':'assistant','content':'A'},{'role':'developer',"
	            "'content':'B'},{'role':'user','content':'C'},{'role':'user','content':'D'}]}",
	            "{'model':'m','messages':[{'role':'assistant','content':'A'},{'role':'user',"
	            "'content':[{'type':'text','text':'B'},{'type':'text','text':'\\n\\n'},"
	            "{'type':'text','text':'C'}]},{'role':'user','content':'D'}]}");
}

Test(translation, found_tools_have_a_line_each)
{
	assert_chat(MESSAGES,
	            "{'model':'m','messages':[{'role':'user','content':[{'type':'tool_result',"
	            "'tool_use_id':'1','content':[{'type':'tool_reference','tool_name':'A'},"
	            "{'type':'tool_reference','tool_name':'B'}]}]}]}",
	            "{'model':'m','messages':[{'role':'tool','content':[{'type':'text','text':"
	            "'Tool available: A\\n'},{'type':'text','text':'Tool available: B\\n'}],"
	            "'tool_call_id':'1'}]}");
}

Test(translation, tools_keep_their_strictness_and_grammar)
{
	assert_chat(
		RESPONSES,
		"{'model':'m','input':'a','tools':[{'type':'function','name':'f','strict':true},"
		"{'type':'custom','name':'g','format':{'type':'grammar','definition':'x+'}}]}",
		"{'model':'m','messages':[{'role':'user','content':'a'}],'tools':[{'type':"
		"'function','function':{'name':'f','strict':true}},{'type':'function','function':"
		"{'name':'g','parameters':{'type':'object','properties':{'input':{'type':'string',"
		"'description':'Text in this grammar:\\nx+'}},'required':['input']}}}]}");
}

Test(translation, a_call_with_a_fraction_hashes_as_in_a_chat)
{
	read_request("/v1/chat/completions",
	             "{'model':'m','messages':[{'role':'assistant','tool_calls':[{'id':'1',"
	             "'function':{'name':'f','arguments':'{\\'x\\':0.1}'}}]}]}");
	uint64_t wanted = body.prefixes.whole;
	read_request(MESSAGES, "{'model':'m','messages':[{'role':'assistant','content':[{'type':"
	                       "'tool_use','id':'1','name':'f','input':{'x':0.1}}]}]}");
	cr_assert_eq(body.prefixes.whole, wanted);
}

static void read_namespace(int name_bytes, size_t count)
{
	struct words tools = {0};

	for (size_t i = 0; i < count; i++)
		words_add(&tools, xformat("{'type':'function','name':'f%zu'}", i));
	char *list = words_join(tools.items, tools.count, ",");
	char *request = xformat("{'model':'m','input':'a','tools':[{'type':'namespace',"
	                        "'name':'%0*d','tools':[%s]}]}",
	                        name_bytes, 0, list);
	read_request(RESPONSES, request);
	free(request);
	free(list);
	words_finish(&tools);
}

Test(translation, a_namespace_cannot_multiply_the_request)
{
	read_namespace(256, 4096);
	cr_assert(body.chat, "%s", body.translation.error.message);
	read_namespace(257, 1);
	assert_mentions(body.translation.error.message, "1 to 256 bytes");
	read_namespace(1, 4097);
	assert_mentions(body.translation.error.message, "limit of 4096");
}

/* Takes over json. */
static void assert_holds(json_t *json, const char *wanted)
{
	char *text = json_dumps(json, JSON_COMPACT), *part = with_quotes(wanted);

	assert_mentions(text, part);
	free(part);
	free(text);
	json_decref(json);
}

Test(translation, any_engines_full_context_is_told_in_the_agents_words)
{
	static const char *const messages[] = {
		"This model's maximum context length is 8 tokens. However, you requested 9",
		"request (9 tokens) exceeds the available context size (8 tokens)",
	};
	const struct http_error_format *responses = responses_dialect.errors;

	for (size_t i = 0; i < COUNT_OF(messages); i++) {
		assert_holds(messages_dialect.errors->body(400, NULL, NULL, messages[i]),
		             "'prompt is too long");
		assert_holds(responses->body(400, NULL, NULL, messages[i]),
		             "'code':'context_length_exceeded'");
		assert_holds(responses->last_event(400, NULL, messages[i]),
		             "'code':'context_length_exceeded'");
	}
	assert_holds(messages_dialect.errors->body(400, NULL, NULL, "bad"), "'message':'bad'");
	assert_holds(responses->last_event(400, "invalid_value", "bad"), "'code':'invalid_prompt'");
}

Test(translation, a_refusal_names_its_field)
{
	static const char *const cases[][4] = {
		{RESPONSES, "'input':'a','conversation':'c'", "conversation", "keeps none"},
		{RESPONSES, "'input':'a','background':true", "background", "keeps none"},
		{RESPONSES, "'input':'a','tools':[{'type':'web_search'}]", "tools[0]",
	         "web_search"},
		{RESPONSES, "'input':[{'id':'msg_1'}]", "input[0]", "item_reference"},
		{RESPONSES, "'input':[{'role':'user','content':[{'type':'input_file'}]}]",
	         "input[0]", "input_file"},
		{RESPONSES, "'input':7", "input", "string or a list"},
		{RESPONSES, "'input':'a','text':{'format':{'type':'json_schema'}}", "text.format",
	         "schema"},
		{MESSAGES, "'messages':[]", "messages", "at least one"},
		{MESSAGES, "'messages':[7]", "messages[0]", "role"},
		{MESSAGES,
	         "'messages':[{'role':'user','content':'a'}],'tools':[{'type':'web_search_1'}]",
	         "tools[0]", "web_search_1"},
		{MESSAGES, "'messages':[{'role':'user','content':'a'}],'max_tokens':0",
	         "max_tokens", "from 1"},
	};

	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		char *request = xformat("{'model':'m',%s}", cases[i][1]);

		read_request(cases[i][0], request);
		cr_assert_null(body.chat, "%s", request);
		cr_assert_str_eq(body.translation.param, cases[i][2]);
		assert_mentions(body.translation.error.message, cases[i][3]);
		free(request);
	}
}

Test(translation, only_the_models_name_changes_in_a_body)
{
	read_request("/v1/completions",
	             "{'a':'model','b':{'model':'x\\\\'},'c':[1.10,'model'],'mod\\u0065l' : ' X'}");
	assert_written(
		(struct engine_form){.model = "m"},
		"{'a':'model','b':{'model':'x\\\\'},'c':[1.10,'model'],'mod\\u0065l' : 'm'}");
}

static char *translate_in_pieces(const char *stream, unsigned short *seed)
{
	struct reply_translator *reply =
		reply_translator_create(&body.translation, 1, 0, (struct reply_usage){0});

	for (size_t at = 0, size = strlen(stream); at < size;) {
		size_t piece = seed ? 1 + (size_t)nrand48(seed) % (size - at) : size;

		cr_assert(reply_translator_add_events(reply, stream + at, piece));
		at += piece;
	}
	cr_assert(reply_translator_end(reply), "%s", reply->error.message);
	char *output = xformat("%.*s", (int)evbuffer_get_length(reply->output),
	                       evbuffer_pullup(reply->output, -1));
	reply_translator_destroy(reply);
	return output;
}

Test(translation, a_stream_gives_the_same_events_however_it_is_cut)
{
	char *stream = with_quotes(
		": "
		"ping\r\n\r\ndata:{'choices':[{'delta':{'reasoning_content':'é','content':'b'}}]}"
		"\r\n\r\n"
		"data: "
		"{'choices':[{'delta':{'tool_calls':[{'function':{'name':'f','arguments':'{'}}]}}]}"
		"\n\n"
		"data: {'choices':[{'delta':{'tool_calls':[{'function':{'arguments':'}'}}]},"
		"'finish_reason':'stop'}]}\n\ndata: [DONE]");
	unsigned short seed[3] = {1, 2, 3};

	read_request(MESSAGES,
	             "{'model':'m','stream':true,'messages':[{'role':'user','content':'a'}]}");
	char *whole = translate_in_pieces(stream, NULL);
	assert_mentions(whole, "\"stop_reason\":\"tool_use\"");
	for (int i = 0; i < 200; i++) {
		char *pieces = translate_in_pieces(stream, seed);

		cr_assert_str_eq(pieces, whole);
		free(pieces);
	}
	free(whole);
	free(stream);
}
