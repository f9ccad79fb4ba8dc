/* What the frontend concludes about a model from its nodes and its spec. */
#include "base/message.h"
#include "base/words.h"
#include "fleet.h"

#include <criterion/criterion.h>

TestSuite(model_files, .init = fleet_start, .fini = fleet_finish);

static Kvy__Resources *resources_of(const char *node)
{
	return HEAR_EMPTY(node)->heartbeat->resources;
}

Test(model_files, must_be_gguf_only_while_no_node_may_read_another_format)
{
	cr_assert_not(cluster_needs_gguf(&cluster));
	resources_of("w1")->needs_gguf = true;
	cr_assert(cluster_needs_gguf(&cluster));
	resources_of("w2")->has_builtin = false;
	cr_assert(cluster_needs_gguf(&cluster));
	HEAR_EMPTY("w3");
	cr_assert_not(cluster_needs_gguf(&cluster));
}

static void hear_context(const char *node, Kvy__Replica__Phase phase, uint32_t context)
{
	HEAR(node, {"m1", .phase = phase})->heartbeat->replicas[0]->context = context;
}

Test(model_files, the_context_is_the_least_that_a_request_can_meet)
{
	Kvy__Model *added = add_model("m1", 1, NULL);

	cr_assert_eq(model_context_length(&cluster, added), 0);
	added->spec->trained_context = 32768;
	cr_assert_eq(model_context_length(&cluster, added), 32768);
	added->spec->context = 16384;
	hear_context("w1", LOADING, 512);
	hear_context("w2", READY, 0);
	cr_assert_eq(model_context_length(&cluster, added), 16384);
	hear_context("w3", READY, 4096);
	hear_context("w4", READY, 8192);
	cr_assert_eq(model_context_length(&cluster, added), 4096);
	pass_time(10 * SECOND, "w3");
	cr_assert_eq(model_context_length(&cluster, model("m")), 8192);
}

static uint32_t context_under(const char *command)
{
	Kvy__Model *made = make_model("m1", 1);
	Kvy__Variant variant = KVY__VARIANT__INIT, *commands[] = {&variant};
	Kvy__Server server = KVY__SERVER__INIT;
	struct words words = {0};
	struct error error;

	cr_assert(words_add_command(&words, command, &error));
	variant.words = words.items;
	variant.n_words = words.count;
	server.commands = commands;
	server.n_commands = 1;
	made->spec->server = message_clone(&server);
	made->spec->trained_context = 32768;
	uint32_t context = model_context_length(&cluster, made);
	words_finish(&words);
	message_free(made);
	return context;
}

Test(model_files, a_commands_limit_wins_over_the_trained_context)
{
	cr_assert_eq(context_under("vllm serve {path}"), 32768);
	cr_assert_eq(context_under("vllm serve {path} --max-model-len 2048 --port 1"), 2048);
	cr_assert_eq(context_under("sh -c 'vllm serve --max-model-len=4096'"), 4096);
	cr_assert_eq(context_under("vllm serve {path} --max-model-len 8k"), 0);
	cr_assert_eq(context_under("vllm serve {path} --max-model-len -1"), 0);
}
