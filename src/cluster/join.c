#include "cluster/join.h"
#include "cluster/document.h"

#define KIND "kvyard_join"

bool join_read(const char *path, enum member_kind kind, struct join *join, struct error *error)
{
	json_error_t fault;

	*join = (struct join){.document = document_read(path, KIND, error)};
	if (!join->document)
		return false;
	if (json_unpack_ex(join->document, &fault, 0, "{s:s,s:s,s:s,s?s,s?s}", "nats_url",
	                   &join->login.url, "user", &join->login.user, "password",
	                   &join->login.password, "admin_key", &join->admin_key, "listen",
	                   &join->listen) != 0)
		return fail(error, "%s: %s", path, fault.text);
	if (kind == MEMBER_FRONTEND && (!join->admin_key || !*join->admin_key))
		return fail(error, "%s has no admin key, so it is not a frontend's join file",
		            path);
	if (kind == MEMBER_WORKER && (join->admin_key || !member_name_is_valid(join->login.user)))
		return fail(error, "%s is not a worker's join file", path);
	return true;
}

void join_finish(struct join *join)
{
	json_decref(join->document);
}

bool join_write(const char *path, const struct join *join, struct error *error)
{
	json_t *document = document_new(KIND);

	json_object_update_new(document,
	                       json_pack("{s:s,s:s,s:s,s:s*,s:s*}", "nats_url", join->login.url,
	                                 "user", join->login.user, "password", join->login.password,
	                                 "admin_key", join->admin_key, "listen", join->listen));
	bool written = document_write(path, document, error);
	json_decref(document);
	return written;
}
