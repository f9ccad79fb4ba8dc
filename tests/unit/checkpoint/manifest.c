#include "files.h"

#include <string.h>

/* Two files, the second with an alias. */
struct manifest_sample {
	Kvy__Manifest message;
	Kvy__ManifestFile files[2];
	Kvy__ManifestFile *pointers[2];
	char *alias, *entry;
	uint8_t digests[2 * DIGEST_SIZE];
};

static void sample_init(struct manifest_sample *sample)
{
	*sample = (struct manifest_sample){KVY__MANIFEST__INIT,
	                                   {KVY__MANIFEST_FILE__INIT, KVY__MANIFEST_FILE__INIT},
	                                   {&sample->files[0], &sample->files[1]},
	                                   .alias = "0/c/d",
	                                   .entry = "0"};
	sample->files[0].path = "0/a";
	sample->files[1].path = "0/a.b";
	sample->files[1].size = CHUNK_BYTES + 1;
	sample->files[1].chunks = (ProtobufCBinaryData){sizeof(sample->digests), sample->digests};
	sample->files[1].n_aliases = 1;
	sample->files[1].aliases = &sample->alias;
	sample->message.chunk_size = CHUNK_BYTES;
	sample->message.n_files = 2;
	sample->message.files = sample->pointers;
	sample->message.n_entries = 1;
	sample->message.entries = &sample->entry;
}

static bool decodes(const struct manifest_sample *sample)
{
	struct error error;
	size_t size;
	uint8_t *data = manifest_encode(&sample->message, &size);
	struct manifest *manifest = manifest_decode(data, size, &error);
	bool decoded = manifest != NULL;

	manifest_free(manifest);
	free(data);
	return decoded;
}

#define assert_refused_with(field, value)                                                          \
	do {                                                                                       \
		struct manifest_sample sample;                                                     \
		sample_init(&sample);                                                              \
		cr_assert(decodes(&sample));                                                       \
		sample.field = (value);                                                            \
		cr_assert_not(decodes(&sample), "%s", #field " = " #value);                        \
	} while (0)

Test(manifest, a_path_that_escapes_or_collides_is_refused)
{
	char long_name[300] = {0};
	char *const paths[] = {"",     "/etc/x", "..", "../x", "0/../../x", "0/./x",  "0//x",
	                       "0/x/", ".",      "0",  "0/a",  "0/a/x",     long_name};

	memset(long_name, 'x', 256);
	for (size_t i = 0; i < COUNT_OF(paths); i++) {
		assert_refused_with(files[1].path, paths[i]);
		assert_refused_with(alias, paths[i]);
	}
}

Test(manifest, an_entry_must_lead_to_a_file)
{
	char *const entries[] = {"", "1", "0/", "0/..", "../0", "0/c/d/e", "0/a."};

	for (size_t i = 0; i < COUNT_OF(entries); i++)
		assert_refused_with(entry, entries[i]);
	assert_refused_with(message.n_entries, 0);
	assert_refused_with(message.n_files, 0);
}

Test(manifest, sizes_must_agree_with_the_chunks)
{
	assert_refused_with(files[1].size, CHUNK_BYTES);
	assert_refused_with(files[1].size, UINT64_MAX);
	assert_refused_with(files[1].chunks.len, 2 * DIGEST_SIZE - 1);
	assert_refused_with(files[0].size, 1);
	assert_refused_with(message.chunk_size, 0);
}

Test(manifest, a_later_format_is_refused_by_its_number)
{
	struct error error;

	cr_assert_null(manifest_decode("\2", 1, &error));
	assert_mentions(error.message, "format 2");
	cr_assert_null(manifest_decode("", 0, &error));
}

Test(manifest, the_most_files_that_a_scan_allows_decode)
{
	struct manifest_sample sample;
	Kvy__ManifestFile *files = xcalloc(CHECKPOINT_MAX_NAMES, sizeof(*files));

	sample_init(&sample);
	sample.message.files = xcalloc(CHECKPOINT_MAX_NAMES, sizeof(*sample.message.files));
	for (size_t i = 0; i < CHECKPOINT_MAX_NAMES; i++) {
		kvy__manifest_file__init(&files[i]);
		files[i].path = xformat("0/%zu", i);
		sample.message.files[i] = &files[i];
	}
	sample.message.n_files = CHECKPOINT_MAX_NAMES;
	cr_assert(decodes(&sample));
	for (size_t i = 0; i < CHECKPOINT_MAX_NAMES; i++)
		free(files[i].path);
	free(sample.message.files);
	free(files);
}

static void assert_confined(const char *path)
{
	char *framed = xformat("/%s/", path);

	cr_assert(!strstr(framed, "//") && !strstr(framed, "/./") && !strstr(framed, "/../"), "%s",
	          path);
	free(framed);
}

static void assert_sound(const struct manifest *manifest)
{
	const Kvy__Manifest *message = manifest->message;
	uint64_t bytes = 0;

	for (size_t i = 0; i < message->n_files; i++) {
		assert_confined(message->files[i]->path);
		for (size_t j = 0; j < message->files[i]->n_aliases; j++)
			assert_confined(message->files[i]->aliases[j]);
	}
	for (size_t i = 0; i < message->n_entries; i++)
		assert_confined(message->entries[i]);
	for (uint64_t i = 0; i < manifest->chunk_count; i++) {
		struct chunk chunk = manifest_chunk(manifest, i);
		const Kvy__ManifestFile *file = message->files[chunk.file];

		cr_assert(chunk.size > 0 && chunk.offset + chunk.size <= file->size);
		cr_assert((uint8_t *)(chunk.digest + 1) <= file->chunks.data + file->chunks.len);
		bytes += chunk.size;
	}
	cr_assert_eq(bytes, manifest->bytes);
}

static size_t mutate(uint8_t *data, size_t size, uint64_t *seed)
{
	for (uint64_t edits = 1 + next_random(seed) % 3; edits > 0; edits--) {
		size_t at = next_random(seed) % size;
		uint64_t choice = next_random(seed);

		data[at] =
			choice % 2 ? (uint8_t)(choice >> 8) : (uint8_t) "../\0"[(choice >> 8) % 4];
	}
	return next_random(seed) % 8 ? size : next_random(seed) % size;
}

Test(manifest, whatever_decodes_after_random_damage_is_sound)
{
	struct manifest_sample sample;
	struct error error;
	uint64_t seed = 42;
	unsigned accepted = 0;

	sample_init(&sample);
	for (int round = 0; round < 20000; round++) {
		size_t size;
		uint8_t *data = manifest_encode(&sample.message, &size);
		struct manifest *manifest =
			manifest_decode(data, mutate(data, size, &seed), &error);

		if (manifest) {
			assert_sound(manifest);
			accepted++;
		}
		manifest_free(manifest);
		free(data);
	}
	cr_assert(accepted > 1000 && accepted < 19000, "%u were accepted", accepted);
}
