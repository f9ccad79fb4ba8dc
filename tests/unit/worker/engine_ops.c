#include "worker/engines/engine_ops.h"
#include "../mentions.h"
#include "base/memory.h"

static char *orin[] = {"gpu=orin"};
static Kvy__Resources resources = KVY__RESOURCES__INIT;
static Kvy__Variant on_orin = KVY__VARIANT__INIT, elsewhere = KVY__VARIANT__INIT;
static Kvy__Variant *commands[] = {&on_orin, &elsewhere};
static Kvy__Server server = KVY__SERVER__INIT;
static Kvy__ModelSpec spec = KVY__MODEL_SPEC__INIT;

static void create(void)
{
	resources.labels = on_orin.selector = orin;
	on_orin.n_selector = 1;
	server.commands = commands;
	server.n_commands = 2;
	spec.server = &server;
}

TestSuite(engine_ops, .init = create);

static const struct engine_ops *chosen(void)
{
	return engine_ops_for(&spec, &resources);
}

Test(engine_ops, a_model_without_a_server_gets_the_built_in_engine)
{
	spec.server = NULL;
	cr_assert_eq(chosen(), &llama_engine_ops);
}

Test(engine_ops, an_undeclared_kind_follows_the_command_for_this_node)
{
	elsewhere.runs_vllm = true;
	cr_assert_eq(chosen(), &vllm_engine_ops);
	resources.n_labels = 1;
	cr_assert_eq(chosen(), &generic_engine_ops);
}

Test(engine_ops, a_declared_kind_wins)
{
	server.kind = KVY__SERVER__KIND__VLLM;
	cr_assert_eq(chosen(), &vllm_engine_ops);
	server.kind = KVY__SERVER__KIND__GENERIC;
	elsewhere.runs_vllm = true;
	cr_assert_eq(chosen(), &generic_engine_ops);
}

Test(engine_ops, a_server_that_someone_else_runs_is_offered_no_connector)
{
	server.kind = KVY__SERVER__KIND__VLLM;
	server.n_commands = 0;
	cr_assert_eq(chosen(), &generic_engine_ops);
}

Test(engine_ops, a_name_stays_inside_its_word_and_is_not_expanded_again)
{
	char *words[] = {"--alias={name}:{port}", "{path}", "{\"k\":{other}", "{pathx}"};
	struct words out = {0};

	spec.name = "a b {port}";
	spec.path = "org/model";
	launch_expand(&out, words, COUNT_OF(words), &(struct launch_order){.spec = &spec}, "80");
	cr_assert_eq(out.count, 4);
	cr_assert_str_eq(out.items[0], "--alias=a b {port}:80");
	cr_assert_str_eq(out.items[1], "org/model");
	cr_assert_str_eq(out.items[2], words[2]);
	cr_assert_str_eq(out.items[3], words[3]);
	words_finish(&out);
}

Test(engine_ops, the_built_in_engines_report_is_clamped_and_made_printable)
{
	const char *body = "{\"memory_bytes\": -1, \"context_tokens\": 1e30, \"block_tokens\": 64,"
			   "\"request_ms\": \"soon\", \"no_reuse\": \"a\\u001b[2Jb\"}";
	struct engine_report report;

	cr_assert(llama_engine_ops.read_report(body, strlen(body), &report));
	cr_assert(report.memory == 0 && report.context_tokens == INT32_MAX);
	cr_assert(report.block_tokens == 64 && report.request_ms == 0);
	assert_mentions(report.no_reuse, "[2Jb");
	cr_assert_null(strchr(report.no_reuse, '\033'));
	cr_assert(!llama_engine_ops.read_report(body, strlen(body) - 1, &report));
}
