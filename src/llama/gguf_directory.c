#include "llama/gguf_directory.h"
#include "base/words.h"
#include "llama/gguf.h"
#include "llama/gguf_shape.h"
#include "llama/not_gguf.h"

#include <fnmatch.h>
#include <fts.h>
#include <libgen.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>

#define MAX_ENTRIES 100000 /* of a directory and those below it */
#define MAX_NAMED 4        /* models in a message */
#define FIVE_DIGITS "[0-9][0-9][0-9][0-9][0-9]"

struct gguf_listing {
	struct words paths;       /* of .gguf files, sorted */
	const char *other_format; /* of weights that are there too, or NULL */
};

static bool is_named(const char *pattern, const char *name)
{
	return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

size_t gguf_shard_suffix_length(const char *name)
{
	bool shard = is_named("*-" FIVE_DIGITS "-of-" FIVE_DIGITS ".gguf", name);

	return shard ? strlen("-00001-of-00009.gguf") : 0;
}

/* Multi-token prediction layers are also published without the layers before them. */
static bool has_only_prediction_layers(const struct gguf_file *file)
{
	if (gguf_value_number(gguf_file_parameter(file, "nextn_predict_layers"), 0, 0) == 0 ||
	    gguf_value_number(gguf_file_value(file, "split.count"), 0, 1) > 1)
		return false;
	for (size_t i = 0; i < gguf_file_tensor_count(file); i++)
		if (is_named("blk.0.*", gguf_file_tensor(file, i).name))
			return false;
	return true;
}

enum gguf_kind gguf_kind_of(const struct gguf_file *file)
{
	if (gguf_value_number(gguf_file_value(file, "split.no"), 0, 0) > 0)
		return GGUF_LATER_SHARD;
	if (gguf_file_text_is(file, "general.architecture", "clip") ||
	    gguf_file_text_is(file, "general.type", "mmproj"))
		return GGUF_PROJECTOR;
	if (gguf_file_text_is(file, "general.type", "adapter") ||
	    gguf_file_text_is(file, "general.architecture", "controlvector"))
		return GGUF_ADAPTER;
	if (gguf_file_text_is(file, "general.type", "imatrix"))
		return GGUF_IMATRIX;
	if (gguf_file_text_is(file, "general.architecture", "@(*[-_]assistant|eagle3|dflash)") ||
	    has_only_prediction_layers(file))
		return GGUF_DRAFT;
	return GGUF_MODEL;
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
	return strcmp((*a)->fts_name, (*b)->fts_name);
}

/* A link that leads nowhere is listed, so that opening it tells the cause. */
static void note_entry(struct gguf_listing *listing, const FTSENT *entry)
{
	const char *name = entry->fts_name;
	bool later_shard =
		gguf_shard_suffix_length(name) && !is_named("*-00001-of-?????.gguf", name);

	if (is_named("*.safetensors", name))
		listing->other_format = "safetensors";
	else if (is_named("pytorch_model*.bin", name) && !listing->other_format)
		listing->other_format = "PyTorch weights";
	if ((entry->fts_info == FTS_F || entry->fts_info == FTS_SLNONE) &&
	    is_named("*.gguf", name) && !later_shard)
		words_add(&listing->paths, xstrdup(entry->fts_path));
}

static bool walk_tree(FTS *walk, const char *directory, bool deep, struct gguf_listing *listing,
                      struct error *error)
{
	size_t seen = 0;

	for (FTSENT *entry; (entry = fts_read(walk));) {
		if (entry->fts_level == 0 && entry->fts_errno)
			return fail(error, "cannot read %s: %s", directory,
			            strerror(entry->fts_errno));
		if (entry->fts_level == 0)
			continue;
		if (entry->fts_name[0] == '.' || (!deep && entry->fts_info == FTS_D))
			fts_set(walk, entry, FTS_SKIP);
		else
			note_entry(listing, entry);
		if (++seen > MAX_ENTRIES || listing->paths.count > GGUF_MAX_DIRECTORY_FILES)
			return fail(
				error,
				"%s holds more than %d .gguf files or %d entries: name one file",
				directory, GGUF_MAX_DIRECTORY_FILES, MAX_ENTRIES);
	}
	return true;
}

/* Leaves out what is hidden. The caller finishes the paths, also after a failure. */
static bool list(const char *directory, bool deep, struct gguf_listing *listing,
                 struct error *error)
{
	char *roots[] = {(char *)directory, NULL};
	FTS *walk = fts_open(roots, FTS_LOGICAL | FTS_NOCHDIR, compare_names);

	if (!walk)
		return fail(error, "cannot read %s: %m", directory);
	bool listed = walk_tree(walk, directory, deep, listing, error);
	fts_close(walk);
	return listed;
}

/* A file that cannot be read may be the model, unless its name says otherwise. */
static bool may_be_a_model(const char *path)
{
	struct error ignored;
	struct gguf_file *file = gguf_file_open(path, &ignored);
	const char *name = strrchr(path, '/') + 1;
	bool model = file ? gguf_kind_of(file) == GGUF_MODEL
	                  : !is_named("*mmproj*", name) && !is_named("*imatrix*", name);

	gguf_file_close(file);
	return model;
}

static void explain_choice(const char *directory, const struct words *models, struct error *error)
{
	char *names[MAX_NAMED];
	size_t count = MIN(models->count, MAX_NAMED);

	for (size_t i = 0; i < count; i++) {
		names[i] = models->items[i] + strlen(directory);
		names[i] += strspn(names[i], "/");
	}
	char *joined = words_join(names, count, ", ");
	error_format(error, "%.300s holds more than one model (%.1100s%s): name one file",
	             directory, joined, models->count > count ? ", ..." : "");
	free(joined);
}

static char *choose_model(const char *directory, const struct gguf_listing *listing,
                          struct error *error)
{
	struct words models = {0};
	char *chosen = NULL;

	for (size_t i = 0; i < listing->paths.count && models.count <= MAX_NAMED; i++)
		if (may_be_a_model(listing->paths.items[i]))
			words_add(&models, xstrdup(listing->paths.items[i]));
	if (models.count == 1)
		chosen = xstrdup(models.items[0]);
	else if (models.count > 1)
		explain_choice(directory, &models, error);
	else if (listing->other_format)
		not_gguf_explain_directory(directory, listing->other_format, error);
	else
		error_format(error, "%s holds no .gguf model", directory);
	words_finish(&models);
	return chosen;
}

char *gguf_locate(const char *path, struct error *error)
{
	struct gguf_listing listing = {0};
	struct stat status;
	char *found = NULL;

	if (stat(path, &status) != 0)
		error_format(error, "cannot open %s: %m", path);
	else if (!S_ISDIR(status.st_mode))
		found = xstrdup(path);
	else if (list(path, true, &listing, error))
		found = choose_model(path, &listing, error);
	words_finish(&listing.paths);
	return found;
}

static bool projects_into(const struct gguf_file *file, const struct gguf_model *model)
{
	struct gguf_value width = gguf_file_value(file, "clip.vision.projection_dim");

	if (width.count == 0)
		width = gguf_file_value(file, "clip.audio.projection_dim");
	uint32_t stated = gguf_value_number(width, 0, 0);
	return gguf_kind_of(file) == GGUF_PROJECTOR && gguf_file_tensor_count(file) > 0 &&
	       (stated == 0 || stated == model->shape->embedding_length);
}

static bool have_one_name(const struct gguf_file *a, const struct gguf_file *b)
{
	struct gguf_text first = gguf_file_text(a, "general.name");
	struct gguf_text second = gguf_file_text(b, "general.name");

	return first.size == second.size && memcmp(first.bytes, second.bytes, first.size) == 0;
}

/* Of one projector's precisions, the smallest; of equal sizes, the first by name. */
static char *choose_projector(const struct gguf_model *model, const struct words *paths)
{
	struct gguf_file *best = NULL;
	const char *chosen = NULL;
	bool ambiguous = false;
	struct error ignored;

	for (size_t i = 0; i < paths->count && !ambiguous; i++) {
		struct gguf_file *file = gguf_file_open(paths->items[i], &ignored);
		bool fits =
			file && projects_into(file, model) && gguf_file_check_data(file, &ignored);

		ambiguous = fits && best && !have_one_name(file, best);
		if (fits && (!best || gguf_file_data_bytes(file) < gguf_file_data_bytes(best))) {
			gguf_file_close(best);
			best = file;
			chosen = paths->items[i];
		} else {
			gguf_file_close(file);
		}
	}
	gguf_file_close(best);
	return chosen && !ambiguous ? xstrdup(chosen) : NULL;
}

char *gguf_find_projector(const struct gguf_model *model)
{
	char *copy = xstrdup(model->path);
	struct gguf_listing listing = {0};
	struct error ignored;
	char *found = NULL;

	if (list(dirname(copy), false, &listing, &ignored))
		found = choose_projector(model, &listing.paths);
	words_finish(&listing.paths);
	free(copy);
	return found;
}
