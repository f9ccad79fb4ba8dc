/* AUTH and HELLO, and what else clients send before they come to the point. */
#include "base/text.h"
#include "worker/resp/session.h"

#include <string.h>

void reply_refusal(struct resp_session *session, kvy_status status)
{
	if (status == KVY_UNAUTHORIZED)
		reply_error(session, "WRONGPASS invalid username-password pair: the password is a "
		                     "tenant's API key, and the user 'default' or that tenant");
	else
		reply_error(session, "LOADING this worker has no current table of tenants from a "
		                     "frontend; try again");
}

static bool is_text(const struct resp_command *command, size_t index)
{
	return strlen(command_text(command, index)) == command->arguments[index].size;
}

/* user is 0 when none was given. A failure is answered, and changes nothing. */
static bool log_in(struct resp_session *session, size_t user, size_t password)
{
	const struct resp_command *command = session->task.command;
	struct block_connection *connection = session->connection;
	bool names_tenant = user && !command_has(command, user, "default");
	const kvy_identity id = {.tenant = names_tenant ? command_text(command, user) : "",
	                         .domain = ""};
	char *key = text_trimmed_copy(command_text(command, password));
	kvy_status status = KVY_UNAUTHORIZED;
	struct owner_names names;
	struct block_access access;

	if (is_text(command, user) && is_text(command, password))
		status = keyring_admit(connection->loop->plane->keyring, key, &id, &access, &names);
	free(key);
	if (status != KVY_OK) {
		reply_refusal(session, status);
		return false;
	}
	connection->access = access;
	connection->scope = value_scope(names.tenant, names.domain);
	session_set_tenant(session,
	                   keyspace_tenant(session->service->keyspace, access.owner.tenant_id));
	return true;
}

enum flow serve_auth(struct resp_session *session)
{
	size_t last = session->task.command->count - 1;

	return log_in(session, last - 1, last) ? answer_status(session, "OK")
	                                       : session_done(session);
}

static enum flow introduce(struct resp_session *session)
{
	static const char *const facts[] = {"server", "kvyard",     "version", REDIS_VERSION,
	                                    "mode",   "standalone", "role",    "master"};

	reply_map(session, COUNT_OF(facts) / 2 + 2);
	for (size_t i = 0; i < COUNT_OF(facts); i++)
		reply_text(session, facts[i]);
	reply_text(session, "proto");
	reply_header(session, ':', session->resp3 ? 3 : 2);
	reply_text(session, "modules");
	reply_header(session, '*', 0);
	return session_done(session);
}

enum flow serve_hello(struct resp_session *session)
{
	const struct resp_command *command = session->task.command;
	size_t user = 0;

	if (command->count > 1 && !command_has(command, 1, "2") && !command_has(command, 1, "3"))
		return answer_error(session, "NOPROTO unsupported protocol version");
	for (size_t i = 2; i < command->count; i += 2) {
		if (command_has(command, i, "AUTH") && i + 2 < command->count)
			user = ++i;
		else if (!command_has(command, i, "SETNAME") || i + 1 == command->count)
			return answer_error(session, "ERR syntax error in HELLO's options");
	}
	if (user && !log_in(session, user, user + 1))
		return session_done(session);
	if (!session->tenant)
		return answer_error(session, "NOAUTH HELLO must come after AUTH, or carry it: give "
		                             "a tenant's API key as the password");
	if (command->count > 1)
		session->resp3 = command_has(command, 1, "3");
	return introduce(session);
}

enum flow serve_ping(struct resp_session *session)
{
	const struct resp_command *command = session->task.command;

	if (command->count == 1)
		return answer_status(session, "PONG");
	reply_string(session, command_text(command, 1), command->arguments[1].size);
	return session_done(session);
}

enum flow serve_select(struct resp_session *session)
{
	if (!command_has(session->task.command, 1, "0"))
		return answer_error(session, "ERR DB index is out of range: a tenant has only 0");
	return answer_status(session, "OK");
}

enum flow serve_client(struct resp_session *session)
{
	const struct resp_command *command = session->task.command;

	if (!command_has(command, 1, "SETINFO") && !command_has(command, 1, "SETNAME"))
		return answer_error(session,
		                    "ERR unknown subcommand; CLIENT has SETINFO and SETNAME");
	return answer_status(session, "OK");
}
