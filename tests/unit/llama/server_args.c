#include "llama/server_args.h"
#include "files.h"

#include <criterion/criterion.h>
#include <string.h>
#include <sys/stat.h>

#define LIST(...) ((char *const[]){__VA_ARGS__, NULL})
#define NONE ((char *const[]){NULL})

TestSuite(server_args, .init = scratch_enter, .fini = scratch_leave);

static bool read_list(struct words *args, char *const *given)
{
	size_t count = 0;

	while (given[count])
		count++;
	return server_args_read(args, (const char *const *)given, count, &error);
}

static bool allows(char *const *given)
{
	struct words args = {0};
	bool allowed = read_list(&args, given);

	words_finish(&args);
	return allowed;
}

static void expect_words(char *const *given, const char *expected)
{
	struct words args = {0};

	cr_assert(read_list(&args, given), "%s", error.message);
	char *joined = words_join(args.items, args.count, "|");
	cr_expect_str_eq(joined, expected);
	free(joined);
	words_finish(&args);
}

static struct digest digest_with(char *const *given, char *const *environment)
{
	struct words args = {0};

	cr_assert(read_list(&args, given), "%s", error.message);
	struct digest digest = server_args_digest(&args, environment);
	words_finish(&args);
	return digest;
}

static bool same(struct digest a, struct digest b)
{
	return memcmp(&a, &b, sizeof(a)) == 0;
}

Test(server_args, reads_a_flag_however_it_is_typed)
{
	expect_words(LIST("--top-k=40"), "--top-k|40");
	expect_words(LIST(" --Top_K  40\r\n", ""), "--top-k|40");
	expect_words(LIST("--top-k", "40", "-Cr", "0-3"), "--top-k|40|-Cr|0-3");
	expect_words(LIST("--no-mmap --top-k=40 -n -1 --mlock"),
	             "--no-mmap|--top-k|40|-n|-1|--mlock");
	expect_words(LIST("--control-vector-layer-range 1 5"), "--control-vector-layer-range|1|5");
}

Test(server_args, keeps_values_whole)
{
	expect_words(LIST("--chat-template-kwargs={\"a_b\": \"c=d -e\"}"),
	             "--chat-template-kwargs|{\"a_b\": \"c=d -e\"}");
	expect_words(LIST("--chat-template-kwargs '{\"a\": -1}'"),
	             "--chat-template-kwargs|{\"a\": -1}");
	expect_words(LIST("--override-kv k_v=int:1"), "--override-kv|k_v=int:1");
	expect_words(LIST("--override-kv", "k_v=int:1", "--seed", "-1"),
	             "--override-kv|k_v=int:1|--seed|-1");
	expect_words(LIST("--reasoning-budget-message Time is up", "--grammar-file=/Modèles/a b"),
	             "--reasoning-budget-message|Time is up|--grammar-file|/Modèles/a b");
}

Test(server_args, refuses_flags_by_name)
{
	struct words flags = {0};

	words_add_list(
		&flags,
		"-m,-hf,-hfd,-mu,--docker-repo,--fim-qwen-7b-spec,--gpt-oss-20b-default,"
		"--models-dir,--host,--port,--api-prefix,--api-key-file,--ssl-key-file,-c,-np,"
		"-kvu,--no-kv-unified,--kv-unified-per-slot,-cram,--cache-reuse,"
		"--cache-idle-slots,--swa-checkpoints,--swa-full,--context-shift,"
		"--slot-save-path,--sleep-idle-seconds,--lora-scaled,-mm,--mmproj-url,-ctk,-ctv,"
		"--embedding,--reranking,--props,--path,--prefill-assistant,--spec-default,-lcd,"
		"-h,--version,--list-devices,--tools-runtime,-ag,--mcp-servers-json,"
		"--webui-mcp-proxy,-v,-lv,--log-file,--log-prompts-dir,--no-slots");
	for (size_t i = 0; i < flags.count; i++) {
		cr_assert_not(allows(LIST(flags.items[i])), "%s", flags.items[i]);
		cr_assert_not(allows(LIST("--temp=0", flags.items[i], "4")), "%s", flags.items[i]);
		expect_message(flags.items[i]);
	}
	words_finish(&flags);
}

Test(server_args, says_what_to_use_instead)
{
	cr_assert_not(allows(LIST("--ctx-size=4096")));
	expect_message("use --context");
	cr_assert_not(allows(LIST("-ctk q8_0")));
	expect_message("use --cache-type");
	cr_assert_not(allows(LIST("temp=0.5")));
	expect_message("'temp=0.5' is not a flag");
}

Test(server_args, finds_a_refused_flag_in_any_spelling_or_place)
{
	cr_assert_not(allows(LIST("--SWA_FULL\r")));
	cr_assert_not(allows(LIST("--swa-full=0")));
	cr_assert_not(allows(LIST("--mlock --swa-full")));
	cr_assert_not(allows(LIST("--mlock=--swa_full")));
	cr_assert_not(allows(LIST("--mlock '--swa-full'")));
	cr_assert_not(allows(LIST("--temp 0 --swa-full")));
}

Test(server_args, judges_some_flags_by_their_value)
{
	cr_assert(allows(LIST("--cache-ram=0", "--cache-reuse 0", "-ctxcp", "0", "-lv=3")));
	cr_assert(allows(LIST("--spec-type=ngram-simple,draft-mtp")));
	cr_assert_not(allows(LIST("--cache-ram", "-1")));
	cr_assert_not(allows(LIST("--cache-ram=0", "--cache-ram=01")));
	cr_assert_not(allows(LIST("--verbosity=30")));
	cr_assert_not(allows(LIST("--spec-type=ngram-simple,ngram-mod")));
	cr_assert_not(allows(LIST("--spec-type", "ngram-cache")));
}

Test(server_args, allows_neighbours_of_refused_flags)
{
	cr_assert(allows(LIST("--media-path=/images", "--chat-template-file=t.jinja", "-C=ff",
	                      "-cb", "--no-context-shift", "--no-agent", "--no-mmproj-offload",
	                      "-ctkd=q8_0", "--model-draft=d.gguf", "--log-disable", "--new-flag")),
	          "%s", error.message);
}

Test(server_args, limits_the_count_and_the_size)
{
	char *given[SERVER_ARGS_MAX + 2] = {0};
	char *text = xformat("%0*d", (int)SERVER_ARG_MAX_BYTES + 1, 0);

	for (size_t i = 0; i <= SERVER_ARGS_MAX; i++)
		given[i] = "--mlock";
	cr_assert(allows(given + 1) && !allows(given));
	expect_message("the limit is 64");
	cr_assert(allows(LIST("--grammar", text + 1)) && !allows(LIST("--grammar", text)));
	expect_message("longer than 64");
	free(text);
}

Test(server_args, refuses_variables_by_name)
{
	char *const *refused = LIST(
		"LLAMA_ARG_SWA_FULL=1", "LLAMA_ARG_CACHE_RAM=-1", "LLAMA_ARG_TOOLS=all",
		"LLAMA_API_KEY=0", "LLAMA_ARG_HF_REPO=a/b", "LLAMA_ARG_NO_KV_UNIFIED=1",
		"LLAMA_ARG_KV_UNIFIED=false", "LLAMA_ARG_SPEC_TYPE=ngram-mod", "LLAMA_LOG_FILE=l",
		"LLAMA_LOG_VERBOSITY=4", "LLAMA_ARG_LOG_VERBOSITY=5", "LLAMA_SERVER_SLOTS_DEBUG=1",
		"LLAMA_ARG_MCP_SERVERS_JSON={}", "LLAMA_ARG_CACHE_TYPE_V=q4_0",
		"LLAMA_ARG_ENDPOINT_SLOTS=0", "LLAMA_ARG_NO_ENDPOINT_SLOTS=1");

	for (; *refused; refused++) {
		char *name = xformat("%.*s", (int)strcspn(*refused, "="), *refused);

		cr_assert_not(server_args_check_environment(LIST("A=b", *refused), &error), "%s",
		              name);
		expect_message(name);
		free(name);
	}
}

Test(server_args, allows_variables_that_change_nothing)
{
	char *const *harmless = LIST(
		"LLAMA_ARG_HOST=0.0.0.0", "LLAMA_ARG_PORT=8080", "LLAMA_ARG_MODEL=m.gguf",
		"LLAMA_ARG_CTX_SIZE=1", "LLAMA_ARG_N_PARALLEL=1", "LLAMA_ARG_THREADS=1",
		"LLAMA_ARG_N_GPU_LAYERS=9", "LLAMA_ARG_SWA_FULL=False", "LLAMA_ARG_CACHE_RAM=0\r",
		"LLAMA_ARG_NO_CONTEXT_SHIFT=1", "LLAMA_ARG_TOOLS=", "LLAMA_LOG_VERBOSITY=2",
		"LLAMA_ARG_ENDPOINT_SLOTS=1", "TOOLS=all", "LLAMA_WITHOUT_A_VALUE");

	cr_assert(server_args_check_environment(harmless, &error), "%s", error.message);
	cr_assert(same(digest_with(NONE, harmless), digest_with(NONE, NONE)));
	cr_assert(server_args_check_environment(LIST("LLAMA_ARG_FLASH_ATTN=off"), &error));
}

Test(server_args, finds_a_flag_by_its_start)
{
	struct words args = {0};

	cr_assert(read_list(&args, LIST("--chat-template-file=rope")));
	cr_assert(server_args_have(&args, "--chat-template"));
	cr_assert(!server_args_have(&args, "rope") && !server_args_have(&args, "--rope"));
	words_finish(&args);
}

Test(server_args, digest_leaves_out_what_cannot_change_the_kv)
{
	cr_assert(same(digest_with(NONE, NONE),
	               digest_with(LIST("--temp=1", "--seed", "-1", "-t 2", "--no-mmap", "-ub=64",
	                                "--chat-template-file=t", "-ngl=9", "--cache-ram=0"),
	                           NONE)));
	cr_assert(same(digest_with(LIST("--rope-scale=2"), NONE),
	               digest_with(LIST("--temp=1", "--rope_scale", "2", "--top-k=1"), NONE)));
}

Test(server_args, digest_covers_all_else_in_order)
{
	struct digest digests[] = {
		digest_with(NONE, NONE),
		digest_with(LIST("--rope-scale=2"), NONE),
		digest_with(LIST("--rope-scale=4"), NONE),
		digest_with(LIST("-fa=off"), NONE),
		digest_with(LIST("--one", "--two"), NONE),
		digest_with(LIST("--two", "--one"), NONE),
		digest_with(LIST("--one--two"), NONE),
		digest_with(NONE, LIST("LLAMA_ARG_FLASH_ATTN=off")),
		digest_with(NONE, LIST("LLAMA_ARG_FLASH_ATTN=on")),
		digest_with(NONE, LIST("LLAMA_ATTN_ROT_DISABLE=1")),
	};

	for (size_t i = 0; i < COUNT_OF(digests); i++)
		for (size_t j = 0; j < i; j++)
			cr_assert_not(same(digests[i], digests[j]), "%zu and %zu", i, j);
	cr_assert(same(digest_with(NONE, LIST("LLAMA_A=1", "LLAMA_B=2")),
	               digest_with(NONE, LIST("LLAMA_B=2", "LLAMA_A=1"))));
}

Test(server_args, digest_covers_the_files_that_flags_name)
{
	char *const *given = LIST("--control-vector-scaled=pipe:1,v.gguf:0.5", "--grammar-file=g");
	char *content = xformat("%0*d", 200000, 0);

	cr_assert_eq(mkfifo("pipe", 0600), 0);
	write_text("v.gguf", content);
	struct digest before = digest_with(given, NONE);
	write_text("g", "root ::= [a-z]");
	cr_assert(same(before, digest_with(given, NONE)));
	content[199999] = '1';
	write_text("v.gguf", content);
	cr_assert_not(same(before, digest_with(given, NONE)));
	free(content);
}
