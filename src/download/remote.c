#include "download/remote.h"
#include "base/text.h"
#include "base/units.h"
#include "checkpoint/manifest.h"

#include <inttypes.h>
#include <string.h>

Kvy__Remote *remote_new(Kvy__Remote__Kind kind)
{
	Kvy__Remote *remote = xmalloc(sizeof(*remote));

	kvy__remote__init(remote);
	remote->kind = kind;
	return remote;
}

void remote_set_text(char **field, const char *text)
{
	char *copy = xstrdup(text);

	if (*field != protobuf_c_empty_string)
		free(*field);
	*field = copy;
}

Kvy__RemoteFile *remote_add_file(Kvy__Remote *remote, const char *name, uint64_t size)
{
	Kvy__RemoteFile *file = xmalloc(sizeof(*file));
	size_t count = remote->n_files++;

	kvy__remote_file__init(file);
	file->name = xstrdup(name);
	file->size = size;
	/* The array doubles at each power of two. */
	if ((count & (count - 1)) == 0)
		remote->files = xreallocarray(remote->files, 2 * count + 1, sizeof(*remote->files));
	return remote->files[count] = file;
}

/* Staging puts "0/" before it. */
bool remote_path_is_plain(const char *path)
{
	if (strlen(path) + 2 > CHECKPOINT_MAX_PATH)
		return false;
	for (const unsigned char *at = (const unsigned char *)path; *at; at++)
		if (*at < ' ' || *at == 0x7f || *at == '\\')
			return false;
	return path_stays_inside(path, CHECKPOINT_MAX_DEPTH - 1);
}

static int compare_texts(const void *left, const void *right)
{
	return strcmp(*(char *const *)left, *(char *const *)right);
}

/* With a slash after each name, whatever lies below it sorts right after it. */
static bool check_collisions(const Kvy__Remote *remote, struct error *error)
{
	char **names = xcalloc(remote->n_files, sizeof(*names));
	bool valid = true;

	for (size_t i = 0; i < remote->n_files; i++)
		names[i] = xformat("%s/", remote->files[i]->name);
	qsort(names, remote->n_files, sizeof(*names), compare_texts);
	for (size_t i = 1; valid && i < remote->n_files; i++) {
		size_t length = strlen(names[i - 1]);

		if (strncmp(names[i - 1], names[i], length) == 0)
			valid = fail(error, "the source lists '%.*s' twice", (int)length - 1,
			             names[i - 1]);
	}
	for (size_t i = 0; i < remote->n_files; i++)
		free(names[i]);
	free(names);
	return valid;
}

bool remote_check(const Kvy__Remote *remote, struct error *error)
{
	uint64_t bytes = 0;
	bool has_entry = !*remote->entry;

	if (remote->n_files > CHECKPOINT_MAX_NAMES)
		return fail(error, "%zu files are more than the limit of %d in a checkpoint",
		            remote->n_files, CHECKPOINT_MAX_NAMES);
	for (size_t i = 0; i < remote->n_files; i++) {
		const Kvy__RemoteFile *file = remote->files[i];

		if (!remote_path_is_plain(file->name))
			return fail(error, "the path '%.200s' is not a plain relative one",
			            file->name);
		if (file->size > CHECKPOINT_MAX_BYTES - bytes)
			return fail(error,
			            "the files are larger than the limit of %s for a checkpoint",
			            format_size(CHECKPOINT_MAX_BYTES).text);
		bytes += file->size;
		has_entry |= strcmp(file->name, remote->entry) == 0;
	}
	if (bytes == 0)
		return fail(error, "it is empty");
	return (has_entry || fail(error, "the list of files lacks the model")) &&
	       check_collisions(remote, error);
}

uint64_t remote_bytes(const Kvy__Remote *remote)
{
	uint64_t bytes = 0;

	for (size_t i = 0; i < remote->n_files; i++)
		bytes += remote->files[i]->size;
	return bytes;
}

/* Where a file has a hash, its place does not count, so a new commit reuses an unchanged model. */
struct remote_key remote_key(const Kvy__Remote *remote)
{
	struct remote_key key;
	char *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);

	if (!out)
		abort();
	fprintf(out, "%" PRIu64 "\n", remote->nonce);
	for (size_t i = 0; i < remote->n_files; i++) {
		const Kvy__RemoteFile *file = remote->files[i];

		fprintf(out, "%s\n%" PRIu64 "\n%s\n", file->name, file->size, file->version);
		if (file->hash == KVY__REMOTE_FILE__HASH__NONE)
			fprintf(out, "%s\n%s%s\n", remote->container, remote->prefix,
			        file->location);
	}
	fclose(out);
	const struct digest digest = digest_of(text, size);
	text_write_hex(key.text, digest.bytes, REMOTE_KEY_LENGTH / 2);
	free(text);
	return key;
}
