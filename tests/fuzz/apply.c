/* The file of `apply`: a refusal has a line, and what is read comes back the same once exported. */
#include "cli/cluster_file.h"
#include "cli/yaml_writer.h"
#include "fuzz.h"

#include <string.h>

static json_t *entries_of(const struct file_section *section)
{
	json_t *entries = json_array();

	for (size_t i = 0; i < section->count; i++)
		json_array_append(entries, section->entries[i].entry);
	return entries;
}

/* NULL for a file that is refused. */
static json_t *read_file(const char *data, size_t size)
{
	struct cluster_file file;
	struct error error;
	json_t *json = NULL;

	if (cluster_file_parse(&file, data, size, &error))
		json = json_pack("{s:i,s:o,s:o}", "version", CLUSTER_FILE_VERSION, "tenants",
		                 entries_of(&file.tenants), "models", entries_of(&file.models));
	else
		assert(strncmp(error.message, "line ", strlen("line ")) == 0);
	cluster_file_finish(&file);
	return json;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	json_t *first = read_file((const char *)data, size);
	struct error error;
	char *text;
	size_t length;

	if (!first)
		return 0;
	FILE *out = open_memstream(&text, &length);
	bool written = yaml_write(first, out, &error);
	fclose(out);
	json_t *second = read_file(text, length);
	assert(written && json_equal(first, second));
	json_decref(second);
	json_decref(first);
	free(text);
	return 0;
}
