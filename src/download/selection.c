#include "download/selection.h"
#include "base/message.h"
#include "base/table.h"
#include "base/words.h"
#include "checkpoint/shard.h"

#include <ctype.h>
#include <fnmatch.h>
#include <regex.h>
#include <stdio.h>
#include <string.h>

#define DEFAULT_QUANT "Q4_K_M" /* as in llama.cpp */
#define MAX_CHOICES_TEXT 1000
#define QUANT_PATTERN                                                                              \
	"(^|[^a-z0-9])((UD-)?([IT]?Q[0-9](_[a-z0-9]+)*|B?F16|F32|FP16|(MX|NV)FP4(_MOE)?))([^a-z0-" \
	"9_]|$)"

/* Of each directory, only the weights of the first format that it has are taken. */
enum weight_format {
	FORMAT_SAFETENSORS,
	FORMAT_SECOND_SAFETENSORS, /* the same weights in another precision or layout */
	FORMAT_PYTORCH,
	FORMAT_SECOND_PYTORCH,
	FORMAT_GGUF,
	FORMAT_ONNX,
	FORMAT_OTHER,
	FORMAT_NONE,
};

struct weight_directory {
	enum weight_format best;
	UT_hash_handle hh; /* its key is the start of a file's name */
};

/* patterns are separated by spaces. */
static bool matches(const char *name, const char *patterns)
{
	char pattern[64];

	while (*patterns) {
		size_t length = strcspn(patterns, " ");

		snprintf(pattern, sizeof(pattern), "%.*s", (int)length, patterns);
		if (fnmatch(pattern, name, FNM_CASEFOLD) == 0)
			return true;
		patterns += length + (patterns[length] == ' ');
	}
	return false;
}

static enum weight_format format_of(const char *path)
{
	const char *name = basename(path);
	bool is_second = matches(name, "consolidated* *.fp16[.-]* *.fp32[.-]* *.non_ema[.-]*");

	if (matches(name, "*.safetensors *.safetensors.index*.json"))
		return is_second ? FORMAT_SECOND_SAFETENSORS : FORMAT_SAFETENSORS;
	if (matches(name, "*pytorch_model*.bin *.bin.index*.json"))
		return is_second ? FORMAT_SECOND_PYTORCH : FORMAT_PYTORCH;
	if (matches(name, "*.gguf"))
		return FORMAT_GGUF;
	if (matches(name, "*.pt *.pth"))
		return FORMAT_SECOND_PYTORCH;
	if (matches(name, "*.onnx *.onnx_data *.onnx.data"))
		return FORMAT_ONNX;
	if (matches(name, "*.bin *.ckpt *.h5 *.msgpack *.ot *.tflite *.mlmodel *.nemo *.llamafile "
	                  "*.h5.index.json *.msgpack.index.json"))
		return FORMAT_OTHER;
	return FORMAT_NONE;
}

static bool is_clutter(const char *path)
{
	return matches(path, ".* */.* *.md *.pdf *.png *.jpg *.jpeg *.gif *.svg *.webp *.mp4 *.wav "
	                     "*.ipynb *tfevents* *training_args.bin *optimizer.pt *scheduler.pt "
	                     "*rng_state*.pth");
}

static bool is_second_copy(const char *path)
{
	return matches(path, "original/* onnx/* openvino/* coreml/* metal/* runs/* checkpoint-*/*");
}

static bool is_projector(const char *path)
{
	return matches(basename(path), "*mmproj*.gguf");
}

/* The first shard stands for its set. Some models have "imatrix" after their quantization. */
static bool is_gguf_model(const char *path)
{
	const char *name = basename(path);

	return format_of(path) == FORMAT_GGUF && !is_projector(path) &&
	       (!shard_count(name) || matches(name, "*-00001-of-?????.gguf")) &&
	       !matches(name, "imatrix* mtp-* eagle3-* dflash-* draft-*") &&
	       (!matches(name, "*imatrix.gguf") || matches(name, "*[-._]Q[0-9]* *[-._]IQ[0-9]*"));
}

/* "Q4_K_M" is no word of "UD-Q4_K_M_L", nor "F16" of "BF16". */
static bool has_word(const char *text, const char *word)
{
	size_t length = strlen(word);

	for (const char *at = text; (at = strcasestr(at, word)); at++)
		if ((at == text || !isalnum((unsigned char)at[-1])) &&
		    !isalnum((unsigned char)at[length]) && at[length] != '_')
			return true;
	return false;
}

/* Adds the last quantization that the path names, or else the path. */
static void add_label(struct words *labels, const regex_t *pattern, const char *path)
{
	const char *label = path;
	int length = (int)strlen(path);
	regmatch_t found[3];

	for (const char *at = path; regexec(pattern, at, 3, found, 0) == 0; at += found[2].rm_eo) {
		label = at + found[2].rm_so;
		length = found[2].rm_eo - found[2].rm_so;
	}
	words_add(labels, xformat("%.*s", length, label));
}

struct gguf_choices {
	struct words paths, labels;
};

static struct gguf_choices list_choices(const Kvy__Remote *remote, const char *projector)
{
	struct gguf_choices choices = {0};
	regex_t pattern;

	regcomp(&pattern, QUANT_PATTERN, REG_EXTENDED | REG_ICASE);
	for (size_t i = 0; i < remote->n_files; i++) {
		if (!is_gguf_model(remote->files[i]->name) ||
		    (projector && strcmp(projector, remote->files[i]->name) == 0))
			continue;
		words_add(&choices.paths, xstrdup(remote->files[i]->name));
		add_label(&choices.labels, &pattern, remote->files[i]->name);
	}
	regfree(&pattern);
	return choices;
}

/* Those that have it as their label; or else those that have it as a word. */
static struct words match_choices(const struct gguf_choices *choices, const char *quant)
{
	struct words found = {0};

	for (size_t i = 0; i < choices->paths.count; i++)
		if (strcasecmp(choices->labels.items[i], quant) == 0)
			words_add(&found, xstrdup(choices->paths.items[i]));
	bool has_label = found.count > 0;
	for (size_t i = 0; !has_label && i < choices->paths.count; i++)
		if (has_word(choices->paths.items[i], quant))
			words_add(&found, xstrdup(choices->paths.items[i]));
	return found;
}

static void append_choices(struct error *error, const struct words *choices)
{
	struct words shown = {0};
	size_t length = 0, i = 0;

	for (; i < choices->count && length + strlen(choices->items[i]) < MAX_CHOICES_TEXT; i++) {
		if (words_contain(shown.items, shown.count, choices->items[i]))
			continue;
		words_add(&shown, xstrdup(choices->items[i]));
		length += strlen(choices->items[i]) + 2;
	}
	if (i < choices->count)
		words_add(&shown, xformat("and %zu more", choices->count - i));
	char *text = words_join(shown.items, shown.count, ", ");
	const struct error start = *error;
	error_format(error, "%s: %s", start.message, text);
	free(text);
	words_finish(&shown);
}

/* For the caller to free. Only a name on the hub can have a quantization after it. */
static char *choose_gguf(const Kvy__Remote *remote, const struct gguf_choices *choices,
                         const char *choice, struct error *error)
{
	const char *quant = choice ? choice : DEFAULT_QUANT;
	bool is_hub = remote->kind == KVY__REMOTE__KIND__HUB;
	const char *advice = is_hub ? "add a colon and one of these" : "name one of these files";

	if (!choice && choices->paths.count == 1)
		return xstrdup(choices->paths.items[0]);
	struct words found = match_choices(choices, quant);
	char *path = found.count == 1 ? xstrdup(found.items[0]) : NULL;
	if (found.count > 1) {
		error_format(error, "%.100s is ambiguous; %s", quant,
		             choice ? "put one of these after the colon" : advice);
		append_choices(error, &found);
	} else if (!path) {
		if (choice)
			error_format(error, "it has no %.100s; the choices are", choice);
		else
			error_format(error, "it has several models, and no %s; %s", quant, advice);
		append_choices(error, is_hub ? &choices->labels : &choices->paths);
	}
	words_finish(&found);
	return path;
}

static size_t find_file(const Kvy__Remote *remote, const char *name)
{
	size_t i = 0;

	while (i < remote->n_files && strcmp(remote->files[i]->name, name) != 0)
		i++;
	return i;
}

static size_t directory_length(const char *path)
{
	return (size_t)(basename(path) - path);
}

/* Lower is better: beside the model or else above it, and then by precision. -1 will not do. */
static int projector_cost(const char *path, const char *model)
{
	static const char *const precisions[] = {"F16", "BF16", "Q8_0", "F32"};
	size_t length = directory_length(path);
	int cost = 0;

	if (!is_projector(path) || strncmp(path, model, length) != 0)
		return -1;
	while (cost < (int)COUNT_OF(precisions) && !has_word(basename(path), precisions[cost]))
		cost++;
	return length == directory_length(model) ? cost : cost + 10;
}

static bool keep_projector(const Kvy__Remote *remote, const char *model,
                           const struct remote_wants *wants, bool *kept, struct error *error)
{
	size_t best = wants->projector ? find_file(remote, wants->projector) : remote->n_files;
	int least = -1;

	if (wants->projector && best == remote->n_files)
		return fail(error, "--mmproj: neither it nor the frontend has a file %.200s",
		            wants->projector);
	for (size_t i = 0; !wants->projector && !wants->no_projector && i < remote->n_files; i++) {
		int cost = projector_cost(remote->files[i]->name, model);

		if (cost >= 0 && (least < 0 || cost < least)) {
			least = cost;
			best = i;
		}
	}
	if (best < remote->n_files)
		kept[best] = true;
	return true;
}

static bool keep_model(Kvy__Remote *remote, const char *path, const struct remote_wants *wants,
                       bool *kept, struct error *error)
{
	unsigned count = shard_count(path);
	bool whole = true;

	for (unsigned number = 1; whole && number <= (count ? count : 1); number++) {
		char *shard = shard_name(path, number);
		size_t index = find_file(remote, shard);

		whole = index < remote->n_files ||
		        fail(error, "%s is missing: the model is split into %u shards", shard,
		             count);
		if (whole)
			kept[index] = true;
		if (number == 1)
			remote_set_text(&remote->entry, basename(shard));
		free(shard);
	}
	return whole && selection_check_file(path, wants, error) &&
	       (format_of(path) != FORMAT_GGUF || keep_projector(remote, path, wants, kept, error));
}

/* Returns the best format of all. */
static enum weight_format keep_weights(const Kvy__Remote *remote, bool *kept)
{
	struct weight_directory *table = NULL, *all = xcalloc(remote->n_files, sizeof(*all));
	struct weight_directory **homes = xcalloc(remote->n_files, sizeof(*homes));
	enum weight_format top = FORMAT_NONE, best = FORMAT_NONE;

	for (size_t i = 0; i < remote->n_files; i++) {
		const char *path = remote->files[i]->name;
		enum weight_format format = is_clutter(path) ? FORMAT_NONE : format_of(path);
		size_t length = directory_length(path);

		HASH_FIND(hh, table, path, length, homes[i]);
		if (!homes[i]) {
			homes[i] = &all[i];
			homes[i]->best = FORMAT_NONE;
			HASH_ADD_KEYPTR(hh, table, path, length, homes[i]);
		}
		homes[i]->best = format < homes[i]->best ? format : homes[i]->best;
		best = format < best ? format : best;
		top = !is_second_copy(path) && format < top ? format : top;
	}
	for (size_t i = 0; i < remote->n_files; i++) {
		const char *path = remote->files[i]->name;
		enum weight_format format = format_of(path);
		bool is_wanted =
			format == homes[i]->best && (format < FORMAT_GGUF || format == best);

		kept[i] = !is_clutter(path) && (top == FORMAT_NONE || !is_second_copy(path)) &&
		          (format == FORMAT_NONE || is_wanted);
	}
	HASH_CLEAR(hh, table);
	free(homes);
	free(all);
	return best;
}

static bool refuse_format(struct error *error, const char *problem)
{
	return fail(
		error,
		"%s, and the built-in engine reads only GGUF; choose a GGUF of the model, serve it "
		"with --exec 'vllm serve {path} --port {port} --served-model-name {name} "
		"--enable-prompt-tokens-details', or convert it with llama.cpp's "
		"convert_hf_to_gguf.py",
		problem);
}

bool selection_check_file(const char *name, const struct remote_wants *wants, struct error *error)
{
	return !wants->needs_gguf || !matches(name, "*.safetensors *.pt *.pth *.onnx") ||
	       refuse_format(error, "the file is not a GGUF");
}

static bool choose(Kvy__Remote *remote, const char *choice, const struct remote_wants *wants,
                   bool *kept, struct error *error)
{
	if (choice && find_file(remote, choice) < remote->n_files)
		return keep_model(remote, choice, wants, kept, error);
	struct gguf_choices choices = list_choices(remote, wants->projector);
	enum weight_format format = keep_weights(remote, kept);
	bool chosen = true;

	if (choices.paths.count > 0 && (choice || wants->prefers_gguf || format == FORMAT_GGUF)) {
		char *path = choose_gguf(remote, &choices, choice, error);

		memset(kept, 0, remote->n_files * sizeof(*kept));
		chosen = path && keep_model(remote, path, wants, kept, error);
		free(path);
	} else if (format == FORMAT_NONE || format == FORMAT_GGUF) {
		chosen = fail(error, "none of its %zu files holds a model's weights",
		              remote->n_files);
	} else if (wants->needs_gguf) {
		chosen = refuse_format(error, format < FORMAT_PYTORCH
		                                      ? "it has safetensors and no GGUF"
		                                      : "it has no GGUF");
	} else if (choice) {
		chosen = fail(error, "it has no GGUF and no file %.100s; leave that out", choice);
	} else if (wants->projector) {
		chosen = fail(error, "--mmproj: it has no GGUF");
	}
	words_finish(&choices.paths);
	words_finish(&choices.labels);
	return chosen;
}

/* A model and its projector go side by side, where inspection and engines look for them. */
static void flatten(Kvy__RemoteFile *file)
{
	if (!strchr(file->name, '/'))
		return;
	remote_set_text(&file->location, file->name);
	remote_set_text(&file->name, basename(file->location));
}

bool selection_apply(Kvy__Remote *remote, const char *choice, const struct remote_wants *wants,
                     struct error *error)
{
	bool *kept = xcalloc(remote->n_files, sizeof(*kept));
	bool chosen = choose(remote, choice, wants, kept, error);
	size_t count = 0;

	for (size_t i = 0; i < remote->n_files; i++) {
		Kvy__RemoteFile *file = remote->files[i];

		if (!kept[i]) {
			message_free(file);
			continue;
		}
		if (*remote->entry)
			flatten(file);
		remote->files[count++] = file;
	}
	remote->n_files = count;
	free(kept);
	return chosen;
}

const char *selection_projector(const Kvy__Remote *remote)
{
	for (size_t i = 0; *remote->entry && i < remote->n_files; i++)
		if (is_projector(remote->files[i]->name) &&
		    strcmp(remote->files[i]->name, remote->entry) != 0)
			return remote->files[i]->name;
	return NULL;
}
