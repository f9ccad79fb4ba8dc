#include "frontend/api/engine_request.h"
#include "frontend/api/connector.h"
#include "frontend/api/salt.h"
#include "frontend/policy/access.h"

bool engine_request_is_translated(const struct request_body *body, const Kvy__ModelSpec *spec,
                                  const char *path)
{
	return body->dialect && !spec_lists_path(spec, path);
}

Kvy__InferRequest engine_request_describe(struct request_body *body, struct model_revision revision,
                                          const char *path)
{
	Kvy__InferRequest request = KVY__INFER_REQUEST__INIT;
	bool is_translated = engine_request_is_translated(body, revision.spec, path);

	request.spec_digest = revision.spec_digest;
	request.path = is_translated ? CHAT_PATH : (char *)path;
	request.domain = body->domain;
	request.connector_domain = connector_domain(revision.spec, &body->salt_key, body);
	request.content_type = body->type;
	request.marks = body->prefixes.hashes;
	request.mark_ends = body->prefixes.ends;
	request.n_marks = request.n_mark_ends = body->prefixes.count;
	request.text_bytes = (uint32_t)body->prefixes.size;
	request.flex = body->is_flex;
	return request;
}

char *engine_request_write(const struct request_body *body, const Kvy__ModelSpec *spec,
                           const char *path, bool asks_usage, size_t *size)
{
	char *salt = spec_is_salted(spec) ? salt_for(&body->salt_key, body) : NULL;
	const struct engine_form form = {
		spec->name, salt, engine_request_is_translated(body, spec, path), asks_usage};
	char *text = request_body_write(body, &form, size);

	free(salt);
	return text;
}
