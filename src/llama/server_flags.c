#include "llama/server_flags.h"

#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

/*
 * Lists of fnmatch() patterns, between spaces. A variable that starts with LLAMA_ARG_ is written
 * without that.
 */
#define ON "1 true on enabled"
#define OFF "0 false off disabled"
#define SETS_ITSELF "kvyard sets it itself; "
#define LOGS_PROMPTS "it can write prompts to a log"
#define NEEDS_SLOTS "the engine asks it when a slot is idle; no client can reach that route"
#define CROSSES_OWNERS                                                                             \
	"it would give one tenant hits on another's prompt; the block store does that job"

static const struct flag_refusal {
	const char *names;
	const char *harmless; /* values with which it is allowed */
	const char *reason;
} refusals[] = {
	{"-m --model -mu --model-url -dr --docker-repo -hf* --hf-* --spec-draft-hf -mv "
         "--model-vocoder --fim-* --embd-*-default --gpt-oss-* --vision-*-default "
         "--tts-*-default --models-* MODEL_URL DOCKER_REPO HF_* SPEC_DRAFT_HF_* MODELS_DIR "
         "MODELS_PRESET MODELS_MAX",
         "", "kvyard chooses and stages the model; give its path to `kvyard model add`"},
	{"MODELS_AUTOLOAD", OFF, "kvyard loads the models; use `kvyard model add`"},
	{"--host --port --reuse-port --api-prefix --api-key* --ssl-* API_PREFIX API_KEY* SSL_* "
         "LLAMA_API_KEY LLAMA_SERVER_ROUTER_PORT LLAMA_SERVER_CHILD_MODE",
         "", "only the engine talks to llama-server; clients use the frontend's address and keys"},
	{"-c --ctx-size --kv-unified-per-slot", "", SETS_ITSELF "use --context"},
	{"KV_UNIFIED_PER_SLOT", "0", SETS_ITSELF "use --context"},
	{"-np --parallel", "", SETS_ITSELF "use --slots"},
	{"-kvu --kv-unified -no-kvu --no-kv-unified NO_KV_UNIFIED", "",
         SETS_ITSELF "blocks move through one unified cache"},
	{"KV_UNIFIED", ON, SETS_ITSELF "blocks move through one unified cache"},
	{"-ctk --cache-type-k -ctv --cache-type-v CACHE_TYPE_[KV]", "",
         SETS_ITSELF "use --cache-type"},
	{"--lora*", "", SETS_ITSELF "use --adapter"},
	{"-mm --mmproj -mmu --mmproj-url MMPROJ MMPROJ_URL", "",
         SETS_ITSELF "give --mmproj FILE to `kvyard model add`"},
	{"--embedding --embeddings --rerank --reranking EMBEDDINGS RERANKING", OFF,
         SETS_ITSELF "the GGUF tells whether a model embeds or ranks"},
	{"--slot-save-path SLOT_SAVE_PATH", "", SETS_ITSELF "KV is saved in the block store"},
	{"--no-slots NO_ENDPOINT_SLOTS", "", NEEDS_SLOTS},
	{"ENDPOINT_SLOTS", ON, NEEDS_SLOTS},
	{"--prefill-assistant PREFILL_ASSISTANT", OFF,
         SETS_ITSELF "a final assistant message is a finished turn"},
	{"-cram --cache-ram --cache-reuse CACHE_RAM CACHE_REUSE", "0", CROSSES_OWNERS},
	{"--cache-idle-slots CACHE_IDLE_SLOTS", OFF, CROSSES_OWNERS},
	{"-lcd --lookup-cache-dynamic --spec-default", "",
         "it would draft from one tenant's text for another; use --spec-type ngram-simple"},
	{"-ctxcp --ctx-checkpoints --swa-checkpoints CTX_CHECKPOINTS", "0",
         "it rewinds restored state into wrong tokens; kvyard keeps snapshots itself"},
	{"--swa-full SWA_FULL", OFF,
         "it rewinds a restored window into wrong tokens; kvyard keeps snapshots itself"},
	{"--context-shift CONTEXT_SHIFT", OFF,
         "shifted KV would be stored as that of other tokens; use a larger --context"},
	{"--sleep-idle-seconds SLEEP_IDLE_SECONDS", "-1",
         "it drops the state that the engine has tested; let kvyard unload an idle model"},
	{"--props ENDPOINT_PROPS", OFF,
         "it lets settings change after the engine has tested them; use --engine-arg"},
	{"--path STATIC_PATH", "", "it serves the worker's files; for images, use --media-path"},
	{"--tools* --mcp-* --video-ffmpeg-dir TOOLS* MCP_* VIDEO_FFMPEG_DIR", "",
         "it runs programs on the worker; let the client run its tools"},
	{"-ag --agent --ui-mcp-proxy --webui-mcp-proxy AGENT UI_MCP_PROXY WEBUI_MCP_PROXY", OFF,
         "it runs tools or fetches URLs on the worker; let the client run its tools"},
	{"-lv --verbosity --log-verbosity LOG_VERBOSITY LLAMA_LOG_VERBOSITY", "[0-3]",
         LOGS_PROMPTS "; use a verbosity from 0 to 3"},
	{"-v --verbose --log-verbose --verbose-prompt --log-file --log-prompts* LOG_FILE "
         "LOG_PROMPTS* LLAMA_LOG_FILE",
         "", LOGS_PROMPTS "; read the worker's log instead"},
	{"LLAMA_SERVER_SLOTS_* LLAMA_BATCH_DEBUG LLAMA_TRACE", "0", LOGS_PROMPTS},
	{"-h --help --usage --version --license -cl --cache-list --completion-bash --list-devices",
         "", "llama-server would print and exit; run it yourself for that"},
};

static const char leave_kv[] =
	/* sampling */
	"--samplers --sampler-seq --sampling-seq -s --seed --ignore-eos --temp --temperature "
	"--top-k --top-p --min-p --top-nsigma --top-n-sigma --xtc-* --typical --typical-p "
	"--repeat-last-n --repeat-penalty --presence-penalty --frequency-penalty --dry-* "
	"--adaptive-target --adaptive-decay --dynatemp-* --mirostat* -l --logit-bias --grammar "
	"--grammar-file -j -jf --json-schema --json-schema-file -bs --backend-sampling -n "
	"--predict --n-predict -r --reverse-prompt -sp --special TEMPERATURE TOP_K TOP_P MIN_P "
	"REPEAT_PENALTY PRESENCE_PENALTY FREQUENCY_PENALTY BACKEND_SAMPLING N_PREDICT "
	/* threads and affinity */
	"-t -tb --threads --threads-batch --threads-http -C -Cb -Cr -Crb --cpu-mask* "
	"--cpu-range* --cpu-strict* --prio --prio-batch --poll --poll-batch --numa THREADS "
	"THREADS_HTTP NUMA "
	/* templates and reasoning */
	"--chat-template* --jinja --no-jinja -rea --reasoning --reasoning-* --no-reasoning-* "
	"--skip-chat-parsing --no-skip-chat-parsing CHAT_TEMPLATE* LLAMA_CHAT_TEMPLATE_KWARGS "
	"JINJA NO_JINJA THINK THINK_BUDGET* REASONING REASONING_* SKIP_CHAT_PARSING "
	/* device placement */
	"-ngl --gpu-layers --n-gpu-layers -dev --device -sm --split-mode -ts --tensor-split -mg "
	"--main-gpu -ot --override-tensor -cmoe --cpu-moe -ncmoe --n-cpu-moe -ncffn --n-cpu-ffn "
	"--moe-cache-mib -kvo -nkvo --kv-offload --no-kv-offload --op-offload --no-op-offload "
	"--no-host -fit --fit -fitt --fit-target --mmproj-offload --no-mmproj-offload -mmdev "
	"--mmproj-device N_GPU_LAYERS DEVICE SPLIT_MODE TENSOR_SPLIT MAIN_GPU OVERRIDE_TENSOR "
	"CPU_MOE N_CPU_MOE N_CPU_FFN MOE_CACHE_MIB KV_OFFLOAD NO_KV_OFFLOAD NO_HOST FIT "
	"FIT_TARGET MMPROJ_OFFLOAD "
	/* logging and HTTP */
	"--log-* --no-log-* --perf --no-perf --metrics -to --timeout --sse-ping-interval -a "
	"--alias --tags --ui --no-ui --webui --no-webui --media-path LOG_* LLAMA_LOG_* PERF "
	"ENDPOINT_METRICS TIMEOUT SSE_PING_INTERVAL ALIAS TAGS UI WEBUI NO_UI NO_WEBUI "
	/* loading */
	"-lm --load-mode -lzm --lazy-mode --mmap --no-mmap --mlock -dio -ndio --direct-io "
	"--no-direct-io --check-tensors --warmup --no-warmup --offline LOAD_MODE LAZY_MODE MMAP "
	"NO_MMAP MLOCK DIO OFFLINE LLAMA_OFFLINE LLAMA_CACHE "
	/* batch sizes */
	"-b --batch-size -ub --ubatch-size -cb -nocb --cont-batching --no-cont-batching BATCH "
	"UBATCH CONT_BATCHING "
	/* overridden by the engine's own flags */
	"HOST PORT MODEL CTX_SIZE N_PARALLEL "
	/* negations of what is refused */
	"--slots --no-context-shift --no-cache-idle-slots --no-prefill-assistant -no-ag --no-agent "
	"--no-ui-mcp-proxy --no-webui-mcp-proxy NO_CONTEXT_SHIFT NO_CACHE_IDLE_SLOTS "
	"NO_PREFILL_ASSISTANT NO_AGENT";

static bool is_listed(const char *list, const char *word, int flags)
{
	char pattern[64];

	while (*list) {
		size_t length = strcspn(list, " ");

		snprintf(pattern, sizeof(pattern), "%.*s", (int)length, list);
		if (fnmatch(pattern, word, flags) == 0)
			return true;
		list += length + (list[length] == ' ');
	}
	return false;
}

static bool is_named(const char *list, const char *name)
{
	size_t prefix = strlen("LLAMA_ARG_");

	return is_listed(list, strncmp(name, "LLAMA_ARG_", prefix) == 0 ? name + prefix : name, 0);
}

static const struct flag_refusal *find_refusal(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(refusals); i++)
		if (is_named(refusals[i].names, name))
			return &refusals[i];
	return NULL;
}

/* A flag that is a switch takes no value, so no word after it turns it off. */
static bool is_harmless(const struct flag_refusal *refusal, const char *name, const char *value)
{
	if (!value || (*name == '-' && strcmp(refusal->harmless, OFF) == 0))
		return false;
	return (*name != '-' && !*value) || is_listed(refusal->harmless, value, FNM_CASEFOLD);
}

bool server_flag_check(const char *name, const char *value, struct error *error)
{
	const struct flag_refusal *refusal = find_refusal(name);

	if (refusal && !is_harmless(refusal, name, value))
		return fail(error, "llama-server's %.100s is not allowed: %s", name,
		            refusal->reason);
	if (value && is_named("--spec-type SPEC_TYPE", name) &&
	    is_listed("*ngram[-_]mod* *ngram[-_]cache*", value, FNM_CASEFOLD))
		return fail(error,
		            "llama-server's %s is not allowed with ngram-mod or ngram-cache, which "
		            "draft from one tenant's text for another; use ngram-simple",
		            name);
	return true;
}

/* One with a refusal is allowed only when it changes nothing. */
bool server_flag_leaves_kv(const char *name)
{
	return is_named(leave_kv, name) || find_refusal(name) != NULL;
}
