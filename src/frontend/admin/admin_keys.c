/* The calls that replace the admin key and the read-only key. */
#include "frontend/admin/admin.h"

void admin_rotate_key(struct operation *operation)
{
	struct admission *admission = &operation->api->admission;
	const Kvy__AdminKey *old =
		records_value(operation->cluster->records, RECORD_ADMIN, ADMIN_RECORD, NULL);
	char *key = random_secret("kvy-admin-");
	struct digest digest = digest_of(key, strlen(key));
	Kvy__AdminKey record = KVY__ADMIN_KEY__INIT;

	json_object_set_new(operation->result, "admin_key", json_string(key));
	free(key);
	record.digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
	if (old)
		record.read_digest = old->read_digest;
	record.replaces = xcalloc(old ? old->n_replaces + 1 : 1, sizeof(*record.replaces));
	for (size_t i = 0; old && i < old->n_replaces; i++)
		record.replaces[record.n_replaces++] = old->replaces[i];
	if (!admission_rotation(admission))
		record.replaces[record.n_replaces++] =
			(ProtobufCBinaryData){DIGEST_SIZE, admission->admin_key.bytes};
	operation->name = xstrdup(ADMIN_RECORD);
	admission_spare(operation->request);
	operation_write(operation, RECORD_ADMIN, &record, operation_succeed);
	free(record.replaces);
}

void admin_set_read_key(struct operation *operation)
{
	const Kvy__AdminKey *old =
		records_value(operation->cluster->records, RECORD_ADMIN, ADMIN_RECORD, NULL);
	const json_t *removes = json_object_get(operation->input, "remove");
	Kvy__AdminKey record = old ? *old : (Kvy__AdminKey)KVY__ADMIN_KEY__INIT;
	struct digest digest;

	if (removes && !json_is_boolean(removes)) {
		operation_fail(operation, 400, "'remove' must be true or false");
		return;
	}
	record.read_digest = (ProtobufCBinaryData){0};
	if (!json_is_true(removes)) {
		char *key = random_secret("kvy-read-");

		digest = digest_of(key, strlen(key));
		record.read_digest = (ProtobufCBinaryData){DIGEST_SIZE, digest.bytes};
		json_object_set_new(operation->result, "read_key", json_string(key));
		free(key);
	}
	operation->name = xstrdup(ADMIN_RECORD);
	operation_write(operation, RECORD_ADMIN, &record, operation_succeed);
}
