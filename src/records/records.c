#include "records/records.h"
#include "base/message.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* A value's first byte. Alone, it marks a removed record: a KV delete cannot compare and set. */
#define FORMAT_VERSION 1

static const struct {
	const char *prefix;
	const ProtobufCMessageDescriptor *type;
} kinds[RECORD_KINDS] = {
	[RECORD_TENANT] = {"tenant.", &kvy__tenant__descriptor},
	[RECORD_MODEL] = {"model.", &kvy__model__descriptor},
	[RECORD_JOB] = {"job.", &kvy__job__descriptor},
	[RECORD_NODE] = {"node.", &kvy__node__descriptor},
	[RECORD_ADMIN] = {"admin.", &kvy__admin_key__descriptor},
	[RECORD_ORIGIN] = {"origin.", &kvy__origin__descriptor},
	[RECORD_FLOOR] = {"floor.", &kvy__revocation_floor__descriptor},
	[RECORD_DOWNLOAD] = {"download.", &kvy__download__descriptor},
	[RECORD_WARM] = {"warm.", &kvy__warm_prefix__descriptor},
};

/* Written out, since routing and placement look up several records for each node. */
static size_t write_key(struct record_key *key, enum record_kind kind, const char *name,
                        const char *node)
{
	static const char digits[] = "0123456789abcdef";
	size_t node_size = node ? 1 + strlen(node) : 0;

	key->text[0] = '\0';
	if (strlen(kinds[kind].prefix) + 2 * strlen(name) + node_size >= sizeof(key->text))
		return 0;
	char *end = stpcpy(key->text, kinds[kind].prefix);
	for (const uint8_t *at = (const uint8_t *)name; *at; at++) {
		unsigned byte = *at >= 'A' && *at <= 'Z' ? *at + ('a' - 'A') : *at;

		*end++ = digits[byte >> 4];
		*end++ = digits[byte & 15];
	}
	if (node) {
		*end++ = '.';
		end = stpcpy(end, node);
	}
	*end = '\0';
	return (size_t)(end - key->text);
}

struct record_key record_key_of(enum record_kind kind, const char *name, const char *node)
{
	struct record_key key;

	write_key(&key, kind, name, node);
	return key;
}

const struct record *records_find(const struct records *records, enum record_kind kind,
                                  const char *name, const char *node)
{
	struct record *record;
	struct record_key key;

	if (!records->tables[kind])
		return NULL;
	size_t size = write_key(&key, kind, name, node);
	HASH_FIND(hh, records->tables[kind], key.text, size, record);
	return record;
}

void *records_value(const struct records *records, enum record_kind kind, const char *name,
                    const char *node)
{
	const struct record *record = records_find(records, kind, name, node);

	return record ? record->value : NULL;
}

size_t records_count(const struct records *records, enum record_kind kind)
{
	size_t count = 0;

	RECORDS_EACH (record, records, kind)
		count++;
	return count;
}

uint64_t records_revision(const struct records *records, enum record_kind kind)
{
	return records->revisions[kind];
}

bool record_kind_is_configuration(enum record_kind kind)
{
	return kind != RECORD_JOB && kind != RECORD_DOWNLOAD && kind != RECORD_WARM &&
	       kind != RECORD_ORIGIN;
}

uint64_t records_high_water(const struct records *records)
{
	uint64_t highest = 0;

	for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++)
		if (record_kind_is_configuration(kind) && records->revisions[kind] > highest)
			highest = records->revisions[kind];
	return highest;
}

struct warm_name warm_name_of(uint64_t id)
{
	struct warm_name name;

	snprintf(name.text, sizeof(name.text), "%016" PRIx64, id);
	return name;
}

const struct record *records_next(const struct records *records, enum record_kind kind,
                                  const struct record *after)
{
	const struct record *record = after ? after->hh.next : records->tables[kind];

	while (record && !record->value)
		record = record->hh.next;
	return record;
}

enum record_kind record_kind_of(const char *key)
{
	enum record_kind kind = 0;

	while (kind < RECORD_KINDS &&
	       strncmp(key, kinds[kind].prefix, strlen(kinds[kind].prefix)) != 0)
		kind++;
	return kind;
}

struct record *records_at(struct records *records, const char *key)
{
	enum record_kind kind = record_kind_of(key);
	struct record *record;

	if (kind == RECORD_KINDS)
		return NULL;
	HASH_FIND_STR(records->tables[kind], key, record);
	if (!record) {
		record = xcalloc(1, sizeof(*record));
		record->key = xstrdup(key);
		record->kind = kind;
		HASH_ADD_STR(records->tables[kind], key, record);
	}
	return record;
}

void *records_set(struct records *records, struct record *record, void *value, uint64_t revision,
                  kvy_time now)
{
	void *earlier = record->value;

	record->value = value;
	record->revision = revision;
	record->changed = now;
	if (revision > records->revisions[record->kind])
		records->revisions[record->kind] = revision;
	return earlier;
}

void records_forget(struct records *records, struct record *record)
{
	assert(!record->value && !record->writing);
	HASH_DEL(records->tables[record->kind], record);
	free(record->key);
	free(record);
}

size_t records_count_keys(const struct records *records)
{
	size_t count = 0;

	for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++)
		count += HASH_COUNT(records->tables[kind]);
	return count;
}

void records_finish(struct records *records)
{
	for (enum record_kind kind = 0; kind < RECORD_KINDS; kind++) {
		struct record *record, *next;

		TABLE_DRAIN (records->tables[kind], record, next) {
			message_free(record->value);
			free(record->key);
			free(record);
		}
	}
}

uint8_t *record_encode(const void *value, size_t *size)
{
	*size = 1 + (value ? protobuf_c_message_get_packed_size(value) : 0);
	uint8_t *data = xmalloc(*size);
	data[0] = FORMAT_VERSION;
	if (value)
		protobuf_c_message_pack(value, data + 1);
	return data;
}

bool record_decode(const struct record *record, const uint8_t *data, size_t size, void **value,
                   struct error *error)
{
	*value = NULL;
	if ((size > 0 && data[0] != FORMAT_VERSION) ||
	    (size > 1 && !(*value = message_unpack(kinds[record->kind].type, data + 1, size - 1))))
		return fail(error, "the JetStream record %s is damaged, or from a newer kvyard",
		            record->key);
	return true;
}
