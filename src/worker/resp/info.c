/* INFO and CONFIG GET. Every figure is the tenant's own, so neither tells of another tenant. */
#include "base/text.h"
#include "worker/resp/session.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>

#define MAX_PATTERNS 256
#define MAX_PATTERN_BYTES 128
/* The nearest of Redis's names: any value may be evicted. */
#define EVICTION_POLICY "allkeys-lfu"

struct named_text {
	const char *name;
	char *text;
};

static struct store_share share_of(const struct resp_session *session)
{
	return store_share(session->connection->store, &session->connection->access.owner);
}

static bool is_matched(const struct resp_command *command, const char *name)
{
	for (size_t i = 2; i < command->count; i++) {
		const char *pattern = command_text(command, i);
		size_t size = command->arguments[i].size;

		if (size <= MAX_PATTERN_BYTES && strlen(pattern) == size &&
		    fnmatch(pattern, name, FNM_CASEFOLD) == 0)
			return true;
	}
	return false;
}

enum flow serve_config(struct resp_session *session)
{
	const struct resp_command *command = session->task.command;
	char quota[24];
	const char *const settings[][2] = {{"maxmemory", quota},
	                                   {"maxmemory-policy", EVICTION_POLICY},
	                                   {"databases", "1"},
	                                   {"save", ""},
	                                   {"appendonly", "no"}};
	const char *const *matched[COUNT_OF(settings)];
	size_t count = 0;

	if (!command_has(command, 1, "GET"))
		return answer_error(session, "ERR unknown subcommand; CONFIG has only GET");
	if (command->count < 3 || command->count > 2 + MAX_PATTERNS)
		return answer_error(session, "ERR CONFIG GET takes 1 to %d patterns", MAX_PATTERNS);
	snprintf(quota, sizeof(quota), "%" PRIu64, share_of(session).quota);
	for (size_t i = 0; i < COUNT_OF(settings); i++)
		if (is_matched(command, settings[i][0]))
			matched[count++] = settings[i];
	reply_map(session, count);
	for (size_t i = 0; i < count; i++) {
		reply_text(session, matched[i][0]);
		reply_text(session, matched[i][1]);
	}
	return session_done(session);
}

static bool is_asked_for(const struct resp_command *command, const char *section)
{
	for (size_t i = 1; i < command->count; i++)
		if (command_has(command, i, section) || command_has(command, i, "default") ||
		    command_has(command, i, "all") || command_has(command, i, "everything"))
			return true;
	return command->count == 1;
}

enum flow serve_info(struct resp_session *session)
{
	const struct resp_tenant *tenant = session->tenant;
	const struct store_share share = share_of(session);
	const struct named_text sections[] = {
		{"Server",
	         xformat("redis_version:" REDIS_VERSION "\r\nkvyard_version:" KVYARD_VERSION
	                 "\r\nredis_mode:standalone\r\narch_bits:%zu\r\n",
	                 8 * sizeof(void *))},
		{"Clients", xformat("connected_clients:%zu\r\n", tenant->connections)},
		{"Memory", xformat("used_memory:%" PRIu64 "\r\nmaxmemory:%" PRIu64
	                           "\r\nmaxmemory_policy:" EVICTION_POLICY "\r\n",
	                           share.bytes, share.quota)},
		{"Persistence", xstrdup("loading:0\r\n")},
		{"Stats", xformat("keyspace_hits:%" PRIu64 "\r\nkeyspace_misses:%" PRIu64
	                          "\r\ndropped_sets:%" PRIu64 "\r\n",
	                          tenant->hits, tenant->misses, tenant->dropped_sets)},
		{"Replication", xstrdup("role:master\r\nconnected_slaves:0\r\n")},
		{"Cluster", xstrdup("cluster_enabled:0\r\n")},
	};
	char *text = xstrdup("");

	for (size_t i = 0; i < COUNT_OF(sections); i++) {
		if (is_asked_for(session->task.command, sections[i].name)) {
			char *longer = xformat("%s%s# %s\r\n%s", text, *text ? "\r\n" : "",
			                       sections[i].name, sections[i].text);

			free(text);
			text = longer;
		}
		free(sections[i].text);
	}
	reply_text(session, text);
	free(text);
	return session_done(session);
}
