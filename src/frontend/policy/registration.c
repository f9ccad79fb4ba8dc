#include "frontend/policy/registration.h"
#include "base/message.h"

#include <string.h>

#define MAX_SPEC (256 * KIB) /* three specs must fit one NATS message */

struct digest registration_digest(const Kvy__ModelSpec *spec)
{
	Kvy__ModelSpec copy = *spec;
	size_t size;

	copy.trained_context = 0;
	copy.pools = false;
	copy.memory_source = KVY__MODEL_SPEC__MEMORY_SOURCE__UNRECORDED;
	uint8_t *encoded = message_pack(&copy, &size);
	struct digest digest = digest_of(encoded, size);

	free(encoded);
	return digest;
}

bool registration_check_size(const Kvy__ModelSpec *spec, struct error *error)
{
	if (kvy__model_spec__get_packed_size(spec) <= MAX_SPEC)
		return true;
	if (spec->remote)
		return fail(
			error,
			"the model's description, with its list of %zu files, is longer than the "
			"limit of 256 KiB",
			spec->remote->n_files);
	return fail(error, "the model's description is longer than 256 KiB");
}

static size_t field_size(const ProtobufCFieldDescriptor *field)
{
	if (field->label == PROTOBUF_C_LABEL_REPEATED)
		return sizeof(void *);
	switch (field->type) {
	case PROTOBUF_C_TYPE_STRING:
	case PROTOBUF_C_TYPE_MESSAGE:
		return sizeof(void *);
	case PROTOBUF_C_TYPE_BYTES:
		return sizeof(ProtobufCBinaryData);
	case PROTOBUF_C_TYPE_INT64:
	case PROTOBUF_C_TYPE_SINT64:
	case PROTOBUF_C_TYPE_UINT64:
	case PROTOBUF_C_TYPE_FIXED64:
	case PROTOBUF_C_TYPE_SFIXED64:
	case PROTOBUF_C_TYPE_DOUBLE:
		return sizeof(uint64_t);
	default:
		return sizeof(uint32_t);
	}
}

/* The copy is shallow. */
static void copy_field(Kvy__Policy *to, const Kvy__Policy *from,
                       const ProtobufCFieldDescriptor *field)
{
	memcpy((char *)to + field->offset, (const char *)from + field->offset, field_size(field));
	if (field->label == PROTOBUF_C_LABEL_REPEATED)
		memcpy((char *)to + field->quantifier_offset,
		       (const char *)from + field->quantifier_offset, sizeof(size_t));
}

/* By the descriptor, so that a new field of the policy needs nothing here. */
Kvy__Policy *registration_merge_policy(const Kvy__Policy *earlier, const Kvy__Policy *asked,
                                       const Kvy__Policy *current)
{
	static const Kvy__Policy none = KVY__POLICY__INIT;
	Kvy__Policy merged = current ? *current : none;

	earlier = earlier ? earlier : &none;
	for (unsigned i = 0; i < kvy__policy__descriptor.n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &kvy__policy__descriptor.fields[i];
		Kvy__Policy changed = *earlier;

		copy_field(&changed, asked, field);
		if (!messages_equal(&changed, earlier))
			copy_field(&merged, asked, field);
	}
	bool is_valid = !merged.max_replicas || merged.min_replicas <= merged.max_replicas;
	return message_clone(is_valid ? &merged : asked);
}
