/* The names of block files, and the files themselves. */
#include "store/disk/blockdir.h"
#include "base/file.h"
#include "fuzz.h"

#include <stdio.h>
#include <string.h>

#define MAX_PAYLOAD (80 * KIB)

enum harm {
	NONE,
	FLIP,
	CUT,
	REPEAT,
	ROTATE,
	REPLACE,
	HARM_COUNT
};

struct script {
	uint32_t size, at;
	uint8_t harm, bits;
};

static char folder[] = "/tmp/kvyard-fuzz-XXXXXX";

static void remove_folder(void)
{
	directory_remove(folder);
}

static struct blockdir *directory(void)
{
	static struct blockdir *disk;
	struct error error;

	if (!disk && mkdtemp(folder)) {
		atexit(remove_folder);
		disk = blockdir_open(folder, &error);
	}
	assert(disk);
	return disk;
}

static void try_as_name(const uint8_t *data, size_t size)
{
	char *text = xformat("%.*s", (int)size, (const char *)data);
	struct block_record record = {0};

	if (record_parse_folder(text, &record.owner))
		assert(strcmp(record_folder(&record.owner).text, text) == 0);
	if (record_parse_file(text, &record))
		assert(strcmp(strchr(record_path(&record).text, '/') + 1, text) == 0);
	free(text);
}

/* Returns whether the file now differs. */
static bool harm_file(const char *path, struct script script, const uint8_t *data, size_t size)
{
	struct error error;
	size_t length;
	char *old = file_read(path, MIB, &length, &error);
	FILE *file = fopen(path, "we");

	assert(old && file);

	size_t at = script.at % length;
	char flipped = (char)(old[at] ^ script.bits);
	const struct {
		const void *bytes;
		size_t size;
	} pieces[HARM_COUNT][3] =
		{
			[NONE] = {{old, length}},
			[FLIP] = {{old, at}, {&flipped, 1}, {old + at + 1, length - at - 1}},
			[CUT] = {{old, at}},
			[REPEAT] = {{old, length}, {old, at}},
			[ROTATE] = {{old + at, length - at}, {old, at}},
			[REPLACE] = {{data, size}},
		},
	  *chosen = pieces[script.harm % HARM_COUNT];

	for (size_t i = 0; i < 3 && chosen[i].bytes; i++)
		fwrite(chosen[i].bytes, 1, chosen[i].size, file);
	fclose(file);

	size_t new_length;
	char *new = file_read(path, MIB + size, &new_length, &error);
	bool differs = new_length != length || memcmp(old, new, length) != 0;

	free(old);
	free(new);
	return differs;
}

/* No fuzzer guesses a checksum, so the input says how to damage a sound file. */
static void try_as_script(struct script script, const uint8_t *data, size_t size)
{
	static _Alignas(RECORD_ALIGNMENT) uint8_t put[MAX_PAYLOAD], got[MAX_PAYLOAD];
	struct block_record record = {.generation = 1, .size = script.size % MAX_PAYLOAD};
	struct store_span in = {&(struct iovec){put, record.size}, record.size > 0, record.size};
	struct store_span out = {&(struct iovec){got, record.size}, record.size > 0, record.size};
	struct blockdir *disk = directory();

	memset(put, 0, record.size);
	memcpy(put, data, size < record.size ? size : record.size);
	record.checksum = span_checksum(&record.name, in);

	char *path = xformat("%s/%s", folder, record_path(&record).text);
	kvy_status written = blockdir_write(disk, &record, in);
	bool harmed = harm_file(path, script, data, size);
	kvy_status verified = blockdir_read(disk, &record, NULL);
	kvy_status read = blockdir_read(disk, &record, &out);

	assert(written == KVY_OK && read == verified);
	assert(harmed ? read == KVY_MISS_QUARANTINED
	              : read == KVY_OK && memcmp(put, got, record.size) == 0);
	blockdir_remove(disk, &record);
	free(path);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct script script;

	try_as_name(data, size);
	/* Names are many times cheaper to try, so most inputs stop there. */
	if (size > sizeof(script) && data[0] == 0) {
		memcpy(&script, data + 1, sizeof(script));
		try_as_script(script, data, size);
	}
	return 0;
}
