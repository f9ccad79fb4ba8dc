#include "cluster/backup.h"
#include "base/digest.h"
#include "base/file.h"
#include "base/message.h"
#include "base/text.h"
#include "bus/mirror.h"
#include "bus/stream.h"
#include "trust/document.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <time.h>

#define KIND "kvyard_backup"
#define MAX_BACKUP GIB
#define BEACON_WAIT (2500 * MILLISECOND) /* two beacons */
/* Later than any revision of an earlier bucket, unless that took 16 million writes a second. */
#define REVISIONS_A_SECOND (UINT64_C(1) << 24)

/* Jobs are left out: each is remade by whatever still wants it. */
static const struct backup_section {
	const char *name;
	enum record_kind kind;
	const ProtobufCMessageDescriptor *type;
	bool optional; /* 0.1.0 did not write it, and it is not reported */
} sections[] = {
	{"tenants", RECORD_TENANT, &kvy__tenant__descriptor, false},
	{"models", RECORD_MODEL, &kvy__model__descriptor, false},
	{"nodes", RECORD_NODE, &kvy__node__descriptor, false},
	{"admin_keys", RECORD_ADMIN, &kvy__admin_key__descriptor, false},
	{"revocation_floors", RECORD_FLOOR, &kvy__revocation_floor__descriptor, true},
	{"warm_prefixes", RECORD_WARM, &kvy__warm_prefix__descriptor, true},
};
#define SECTIONS_EACH(each)                                                                        \
	for (const struct backup_section *(each) = sections;                                       \
	     (each) < sections + COUNT_OF(sections); (each)++)

struct backup_session {
	struct loop *loop;
	struct bus *bus;
	struct mirror *mirror;
	const struct records *records;
	bool heard_frontend;
	enum write_result result;
};

static void on_heard(void *context, enum topic topic, UNUSED const char *sender,
                     UNUSED const void *data, UNUSED size_t size)
{
	struct backup_session *session = context;

	session->heard_frontend |= topic == TOPIC_BEACON;
}

static void on_called(UNUSED void *context, struct stream *stream, UNUSED unsigned method,
                      UNUSED const void *data, UNUSED size_t size)
{
	stream_end(stream, "this is no frontend");
}

static bool session_open(struct backup_session *session, const struct bus_login *login,
                         struct error *error)
{
	const struct bus_handlers handlers = {on_heard, on_called, session};
	char name[MEMBER_NAME_SIZE];

	snprintf(name, sizeof(name), "backup%016" PRIx64, random_u64());
	session->loop = loop_create();
	session->bus = bus_connect(session->loop, login, MEMBER_FRONTEND, name, &handlers, error);
	if (session->bus)
		session->mirror = mirror_open(session->bus, NULL, NULL, error);
	if (session->mirror)
		session->records = mirror_records(session->mirror);
	return session->mirror != NULL;
}

static void session_close(struct backup_session *session)
{
	bus_stop(session->bus);
	mirror_close(session->mirror);
	bus_destroy(session->bus);
	loop_destroy(session->loop);
}

/* The result may lie in room. */
static const char *name_of(enum record_kind kind, const void *value, struct warm_name *room)
{
	const Kvy__Model *model = value;

	switch (kind) {
	case RECORD_TENANT:
		return ((const Kvy__Tenant *)value)->name;
	case RECORD_MODEL:
		return model->spec && model->policy ? model->spec->name : "";
	case RECORD_NODE:
		return ((const Kvy__Node *)value)->name;
	case RECORD_FLOOR:
		return FLOOR_RECORD;
	case RECORD_WARM:
		*room = warm_name_of(((const Kvy__WarmPrefix *)value)->id);
		return room->text;
	default:
		return ADMIN_RECORD;
	}
}

/* For the caller to free. */
static char *sha256_of(const char *text)
{
	return text_hex(digest_of(text, strlen(text)).bytes, DIGEST_SIZE);
}

static json_t *encode(const void *value)
{
	size_t size;
	uint8_t *data = message_pack(value, &size);
	char *hex = text_hex(data, size);
	char *check = sha256_of(hex);
	json_t *entry = json_pack("{s:s,s:s}", "message", hex, "sha256", check);

	free(check);
	free(hex);
	free(data);
	return entry;
}

/* NULL for a damaged entry. */
static void *decode(const struct backup_section *section, const json_t *entry)
{
	const char *hex = document_text(entry, "message");
	const char *check = document_text(entry, "sha256");
	long size = 0;

	if (!hex || !check)
		return NULL;
	char *found = sha256_of(hex);
	uint8_t *data = strcmp(found, check) == 0 ? OPENSSL_hexstr2buf(hex, &size) : NULL;
	void *value = data ? message_unpack(section->type, data, (size_t)size) : NULL;
	OPENSSL_free(data);
	free(found);
	if (value && *name_of(section->kind, value, &(struct warm_name){0}))
		return value;
	message_free(value);
	return NULL;
}

static json_t *count_entries(const json_t *backup)
{
	json_t *counts = json_object();

	SECTIONS_EACH (section) {
		size_t count = json_array_size(json_object_get(backup, section->name));

		if (!section->optional)
			json_object_set_new(counts, section->name, json_integer((json_int_t)count));
	}
	return counts;
}

static bool save(const struct records *records, json_t *backup, const char *path,
                 struct error *error)
{
	size_t count = 0;

	SECTIONS_EACH (section) {
		json_t *entries = json_array();

		RECORDS_EACH (record, records, section->kind)
			json_array_append_new(entries, encode(record->value));
		count += json_array_size(entries);
		json_object_set_new(backup, section->name, entries);
	}
	/* A nightly run must not replace the last good backup with one of a lost JetStream. */
	return count ? document_write(path, backup, error)
	             : fail(error, "JetStream holds no tenant, model or node, so %s is left alone",
	                    path);
}

json_t *backup_save(const struct bus_login *login, const char *path, struct error *error)
{
	struct backup_session session = {0};
	json_t *backup = document_new(KIND);
	bool saved = file_check_replaceable(path, error) && session_open(&session, login, error) &&
	             save(session.records, backup, path, error);
	json_t *counts = saved ? count_entries(backup) : NULL;

	session_close(&session);
	json_decref(backup);
	return counts;
}

static bool check_whole(const json_t *backup, const char *path, struct error *error)
{
	SECTIONS_EACH (section) {
		json_t *entries = json_object_get(backup, section->name);
		json_t *entry;
		size_t i;

		if (!json_is_array(entries) && (entries || !section->optional))
			return fail(error, "%s has no '%s'", path, section->name);
		json_array_foreach (entries, i, entry) {
			void *value = decode(section, entry);

			if (!value)
				return fail(error, "%s is damaged, at entry %zu of '%s'", path,
				            i + 1, section->name);
			message_free(value);
		}
	}
	return true;
}

static bool check_section_vacant(const struct records *records, const json_t *entries,
                                 const struct backup_section *section, struct error *error)
{
	json_t *listed = json_object(), *entry;
	bool vacant = true;
	size_t i;

	json_array_foreach (entries, i, entry)
		json_object_set_new(listed, document_text(entry, "sha256"), json_true());
	RECORDS_EACH (record, records, section->kind) {
		json_t *stored = encode(record->value);

		vacant = json_object_get(listed, document_text(stored, "sha256")) ||
		         fail(error,
		              "JetStream is not empty: '%s' among its %s is not as in the backup, "
		              "and a restore overwrites nothing",
		              name_of(section->kind, record->value, &(struct warm_name){0}),
		              section->name);
		json_decref(stored);
		if (!vacant)
			break;
	}
	json_decref(listed);
	return vacant;
}

static bool check_vacant(struct backup_session *session, const json_t *backup, struct error *error)
{
	loop_run_for(session->loop, BEACON_WAIT);
	if (session->heard_frontend)
		return fail(error, "a frontend is running; stop them all, and start them again "
		                   "after the restore");
	SECTIONS_EACH (section)
		if (!check_section_vacant(session->records, json_object_get(backup, section->name),
		                          section, error))
			return false;
	return true;
}

static void on_written(void *context, enum write_result result)
{
	struct backup_session *session = context;

	session->result = result;
	loop_stop(session->loop);
}

static bool put(struct backup_session *session, enum record_kind kind, const char *name,
                const void *value, struct error *error)
{
	session->result = WRITE_FAILED;
	mirror_write(session->mirror, kind, name, NULL, value, on_written, session);
	loop_run(session->loop);
	const char *trouble = mirror_trouble(session->mirror);
	return session->result == WRITE_DONE ||
	       fail(error, "%s; run the restore again",
	            trouble ? trouble : "JetStream did not confirm a write");
}

static bool put_all(struct backup_session *session, const json_t *backup, struct error *error)
{
	Kvy__Origin origin = KVY__ORIGIN__INIT;

	origin.revision = (uint64_t)time(NULL) * REVISIONS_A_SECOND;
	bool written = put(session, RECORD_ORIGIN, ORIGIN_RECORD, &origin, error);
	SECTIONS_EACH (section) {
		const json_t *entries = json_object_get(backup, section->name);

		for (size_t i = 0; written && i < json_array_size(entries); i++) {
			void *value = decode(section, json_array_get(entries, i));

			written = put(session, section->kind,
			              name_of(section->kind, value, &(struct warm_name){0}), value,
			              error);
			message_free(value);
		}
	}
	return written;
}

json_t *backup_restore(const struct bus_login *login, const char *path, struct error *error)
{
	struct backup_session session = {0};
	json_t *backup = document_read_up_to(path, KIND, MAX_BACKUP, error);
	bool restored = backup && check_whole(backup, path, error) &&
	                session_open(&session, login, error) &&
	                check_vacant(&session, backup, error) && put_all(&session, backup, error);
	json_t *counts = restored ? count_entries(backup) : NULL;

	session_close(&session);
	json_decref(backup);
	return counts;
}
