#include "worker/resp/value.h"
#include "block/checksum.h"

#include <endian.h>
#include <string.h>
#include <sys/param.h>

#define LABEL "kvyard/1/resp"

struct block_scope value_scope(const char *tenant, const char *domain)
{
	struct block_scope scope;

	block_scope_of(&(kvy_identity){.tenant = tenant, .domain = domain}, &scope);
	scope.layout = digest_of(LABEL, strlen(LABEL));
	scope.logical = digest_of(&scope, sizeof(scope));
	return scope;
}

struct block_name value_name(const struct block_scope *scope, const char *key, size_t size)
{
	kvy_prefix prefix;

	memcpy(prefix.bytes, digest_of(key, size).bytes, DIGEST_SIZE);
	return block_name_of(scope, &prefix);
}

struct resp_value *value_create(struct store *store, struct store_pin *pin)
{
	struct resp_value *value = xmalloc(sizeof(*value));

	*value = (struct resp_value){1, store, pin};
	return value;
}

struct resp_value *value_share(struct resp_value *value)
{
	value->references++;
	return value;
}

void value_release(struct resp_value *value)
{
	if (!value || --value->references > 0)
		return;
	store_release(value->store, value->pin);
	free(value);
}

struct payload value_reply(const struct resp_value *value)
{
	struct store_span span = store_pin_payload(value->pin);

	return (struct payload){
		.runs = span.runs, .offset = PREFACE_SIZE, .left = span.size - VALUE_OVERHEAD + 2};
}

struct payload payload_begin(struct store_write *write, const struct block_name *name)
{
	static const char preface[PREFACE_SIZE] = LABEL;
	struct store_span span = store_write_payload(write);
	struct payload payload = {.runs = span.runs,
	                          .left = span.size - sizeof(struct value_trailer),
	                          .checksum = checksum_begin(name)};

	payload_write(&payload, preface, sizeof(preface));
	return payload;
}

struct iovec payload_piece(const struct payload *payload)
{
	size_t size = MIN(payload->left, payload->runs->iov_len - payload->offset);

	return (struct iovec){(char *)payload->runs->iov_base + payload->offset,
	                      MIN(size, LINK_PIECE)};
}

void payload_write(struct payload *payload, const void *bytes, size_t size)
{
	for (size_t done = 0, step = size; done < size; done += step) {
		if (payload->runs) {
			struct iovec piece = payload_piece(payload);

			step = MIN(piece.iov_len, size - done);
			memcpy(piece.iov_base, (const char *)bytes + done, step);
		}
		payload_advance(payload, step, true);
	}
}

void payload_write_trailer(struct payload *payload, uint64_t stamp, uint64_t expiry)
{
	const struct value_trailer trailer = {{'\r', '\n'}, htole64(stamp), htole64(expiry)};

	payload->left = sizeof(trailer);
	payload_write(payload, &trailer, sizeof(trailer));
}

void value_check_begin(struct value_check *check, const struct resp_value *value,
                       const struct block_name *name)
{
	struct store_span span = store_pin_payload(value->pin);

	check->rest = (struct payload){
		.runs = span.runs, .left = span.size, .checksum = checksum_begin(name)};
}

enum check_result value_check_step(struct value_check *check, const struct resp_value *value)
{
	struct payload *rest = &check->rest;
	struct value_trailer *trailer = &check->trailer;

	if (store_pin_payload(value->pin).size < VALUE_OVERHEAD)
		return DAMAGED;
	payload_advance(rest, MIN(rest->left - sizeof(*trailer), LINK_PIECE), true);
	if (rest->left > sizeof(*trailer))
		return UNFINISHED;
	while (rest->left) {
		struct iovec piece = payload_piece(rest);

		memcpy((char *)(trailer + 1) - rest->left, piece.iov_base, piece.iov_len);
		payload_advance(rest, piece.iov_len, true);
	}
	trailer->stamp = le64toh(trailer->stamp);
	trailer->expiry = le64toh(trailer->expiry);
	return rest->checksum == store_pin_checksum(value->pin) ? INTACT : DAMAGED;
}
