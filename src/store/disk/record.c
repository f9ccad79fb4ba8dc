#include "store/disk/record.h"
#include "base/text.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define FOLDER_PREFIX "v1-"
#define MAGIC "KVYB\1\0\0\0"
#define HEADER_FIELDS_SIZE 144
/* Below this, a page of header would waste more than direct I/O saves. */
#define MIN_ALIGNED_SIZE (64 * KIB)

struct record_path record_folder(const struct store_owner *owner)
{
	struct record_path path;
	char id[2 * TENANT_ID_SIZE + 1];

	text_write_hex(id, owner->tenant_id, TENANT_ID_SIZE);
	snprintf(path.text, sizeof(path.text), FOLDER_PREFIX "%s-%016" PRIx64, id, owner->epoch);
	return path;
}

struct record_path record_path(const struct block_record *record)
{
	struct record_path path = record_folder(&record->owner);
	size_t length = strlen(path.text);
	char key[2 * DIGEST_SIZE + 1];
	char layout[sizeof(key)];
	char parent[sizeof(key)];

	text_write_hex(key, &record->name.key, DIGEST_SIZE);
	text_write_hex(layout, &record->name.layout, DIGEST_SIZE);
	text_write_hex(parent, &record->parent, DIGEST_SIZE);
	snprintf(path.text + length, sizeof(path.text) - length,
	         "/%s-%s-%s-%016" PRIx64 "-%08" PRIx32 "-%08" PRIx32 ".%s", key, layout, parent,
	         record->generation, record->size, record->checksum,
	         record->durable ? "durable" : "cached");
	return path;
}

/* Reads size bytes of lower-case hexadecimal and the character after them, and moves past. */
static bool take_hex(const char **text, void *bytes, size_t size, char end)
{
	uint8_t *out = bytes;

	if (strspn(*text, "0123456789abcdef") != 2 * size || (*text)[2 * size] != end)
		return false;
	for (size_t i = 0; i < 2 * size; i++) {
		char digit = (*text)[i];

		out[i / 2] =
			(i % 2 ? out[i / 2] << 4 : 0) | (digit - (digit > '9' ? 'a' - 10 : '0'));
	}
	*text += 2 * size + 1;
	return true;
}

bool record_parse_folder(const char *text, struct store_owner *owner)
{
	if (strncmp(text, FOLDER_PREFIX, strlen(FOLDER_PREFIX)) != 0)
		return false;
	text += strlen(FOLDER_PREFIX);
	if (!take_hex(&text, owner->tenant_id, TENANT_ID_SIZE, '-') ||
	    !take_hex(&text, &owner->epoch, sizeof(owner->epoch), '\0'))
		return false;
	owner->epoch = be64toh(owner->epoch);
	return true;
}

bool record_parse_file(const char *text, struct block_record *record)
{
	if (!take_hex(&text, &record->name.key, DIGEST_SIZE, '-') ||
	    !take_hex(&text, &record->name.layout, DIGEST_SIZE, '-') ||
	    !take_hex(&text, &record->parent, DIGEST_SIZE, '-') ||
	    !take_hex(&text, &record->generation, sizeof(record->generation), '-') ||
	    !take_hex(&text, &record->size, sizeof(record->size), '-') ||
	    !take_hex(&text, &record->checksum, sizeof(record->checksum), '.'))
		return false;
	record->generation = be64toh(record->generation);
	record->size = be32toh(record->size);
	record->checksum = be32toh(record->checksum);
	record->durable = strcmp(text, "durable") == 0;
	return (record->durable || strcmp(text, "cached") == 0) && record->generation != 0 &&
	       record->generation != UINT64_MAX && record->size <= KVY_MAX_BLOCK_BYTES;
}

struct record_shape record_shape(size_t size)
{
	if (size < MIN_ALIGNED_SIZE)
		return (struct record_shape){.header = HEADER_FIELDS_SIZE};
	return (struct record_shape){RECORD_ALIGNMENT, -size % RECORD_ALIGNMENT, true};
}

uint64_t record_footprint(size_t size)
{
	size_t length = record_shape(size).header + size;

	return length + -length % RECORD_ALIGNMENT;
}

void record_write_header(const struct block_record *record, uint8_t *header)
{
	uint32_t halves[] = {htole32(record->size), htole32(record->checksum)};
	uint64_t words[] = {htole64(record->generation), htole64(record->owner.epoch)};
	uint8_t *at = memset(header, 0, record_shape(record->size).header);

	at = mempcpy(at, MAGIC, sizeof(MAGIC) - 1);
	at = mempcpy(at, halves, sizeof(halves));
	at = mempcpy(at, words, sizeof(words));
	at = mempcpy(at, record->owner.tenant_id, TENANT_ID_SIZE);
	at = mempcpy(at, &record->name.key, DIGEST_SIZE);
	at = mempcpy(at, &record->name.layout, DIGEST_SIZE);
	memcpy(at, &record->parent, DIGEST_SIZE);
}
