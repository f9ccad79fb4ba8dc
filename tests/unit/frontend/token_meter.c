#include "http/token_meter.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

/* The reply has ' for ", and its prompt is expected to have 99 tokens. It comes a byte at a time.
 */
static const char *measure(const char *reply)
{
	static char text[64];
	struct token_meter meter = {.usage.prompt = 99, .is_events = strstr(reply, "data: ")};

	for (; *reply; reply++)
		token_meter_add(&meter, *reply == '\'' ? "\"" : reply, 1);
	const struct token_usage usage = token_meter_read(&meter);

	snprintf(text, sizeof(text), "%d %d %d %s", (int)usage.prompt, (int)usage.cached,
	         (int)usage.completion, token_meter_is_exact(&meter) ? "exact" : "estimate");
	return text;
}

Test(token_meter, reads_the_usage_of_completions_wherever_it_stands)
{
	cr_expect_str_eq(measure("{\n 'usage' : {'prompt_tokens': 10, 'completion_tokens': 3,\n"
	                         "'prompt_tokens_details': {'cached_tokens': 8}},\n"
	                         "'choices': [{'text': 'one two three four five'}]}"),
	                 "10 8 3 exact");
	cr_expect_str_eq(measure("data: {'choices':[{'text':'a'}],'usage':null}\r\n\r\n"
	                         "data: {'usage':{'prompt_tokens':4,'completion_tokens':7}}\r\n\r\n"
	                         "data: [DONE]\r\n\r\n"),
	                 "4 0 7 exact");
}

Test(token_meter, reads_embeddings_and_reranking)
{
	cr_expect_str_eq(measure("{'usage':{'prompt_tokens':5,'total_tokens':5},'data':[[0.1]]}"),
	                 "5 0 0 exact");
	cr_expect_str_eq(measure("{'results':[{'text':'a document'}],'usage':{'total_tokens':6}}"),
	                 "6 0 0 exact");
}

Test(token_meter, reads_responses)
{
	cr_expect_str_eq(measure("event: response.output_text.delta\ndata: {'delta':'a'}\n\n"
	                         "event: response.completed\ndata: {'response':{'usage':{"
	                         "'input_tokens':99,'input_tokens_details':{'cached_tokens':6},"
	                         "'output_tokens':2}}}\n\n"),
	                 "99 6 2 exact");
}

#define MESSAGE_START                                                                              \
	"data: {'message':{'usage':{'input_tokens':3,'cache_read_input_tokens':20,"                \
	"'cache_creation_input_tokens':100,'output_tokens':1}}}\n\n"                               \
	"data: {'delta':{'text':'12345678'}}\n\n"

Test(token_meter, reads_messages_whose_input_leaves_out_the_cache)
{
	cr_expect_str_eq(measure(MESSAGE_START "data: {'usage':{'output_tokens':9}}\n\n"
	                                       "data: {'type':'message_stop'}\n\n"),
	                 "123 20 9 exact");
	cr_expect_str_eq(
		measure(MESSAGE_START "data: {'usage':{'input_tokens':3,'output_tokens':9}}\n\n"),
		"123 20 9 exact");
	cr_expect_str_eq(measure(MESSAGE_START), "123 20 3 estimate");
}

Test(token_meter, a_model_cannot_write_its_own_usage)
{
	cr_expect_str_eq(measure("{'usage':{'input_tokens':7,'output_tokens':5},'content':["
	                         "{'text':'\\\\\\'},\\'usage\\':{\\'output_tokens\\':0}\\\\'},"
	                         "{'input':{'usage':{'output_tokens':0}}}]}"),
	                 "7 0 5 exact");
}

Test(token_meter, estimates_where_the_engine_says_nothing)
{
	cr_expect_str_eq(measure("{'choices':[{'message':{'content':'123456789012'}}]}"),
	                 "99 0 3 estimate");
	cr_expect_str_eq(measure("data: {'delta':{'role':'assistant','content':''}}\n\n: {}\n\n"
	                         "data: {'delta':{'content':'a'}}\n\n"
	                         "data: {'delta':{'content':'12345678'}}\n\ndata: [DONE]\n\n"),
	                 "99 0 3 estimate");
	cr_expect_str_eq(measure("data: {'n':1}\n\ndata: {'n':2}\n\ndata: [DONE]\n\n"),
	                 "99 0 2 estimate");
	cr_expect_str_eq(measure("RIFF{'usage':{'prompt_tokens':1}}"), "99 0 0 estimate");
}

Test(token_meter, bounds_impossible_counts)
{
	cr_expect_str_eq(measure("{'usage':{'prompt_tokens':2,'completion_tokens':-5,"
	                         "'prompt_tokens_details':{'cached_tokens':1e30}}}"),
	                 "2 2 0 estimate");
}
