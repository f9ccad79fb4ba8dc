#include "frontend/api/connector.h"
#include "frontend/api/salt.h"

#include <string.h>

bool connector_suits(const char *command)
{
	for (const char *at = command; (at = strstr(at, "vllm serve ")); at++)
		if (at == command || strchr("/ ;&", at[-1]))
			return true;
	return false;
}

static bool may_add_a_cache(const char *word)
{
	static const char *const options[] = {"--kv-transfer", "--kv_transfer", "--kv-offloading",
	                                      "--kv_offloading", "--config"};

	for (size_t i = 0; i < COUNT_OF(options); i++)
		if (strstr(word, options[i]))
			return true;
	return false;
}

bool connector_separates_tenants(const Kvy__Server *server)
{
	for (size_t i = 0; i < server->n_commands; i++) {
		const Kvy__Variant *command = server->commands[i];

		if (!command->runs_vllm)
			return false;
		for (size_t word = 0; word < command->n_words; word++)
			if (may_add_a_cache(command->words[word]))
				return false;
	}
	return server->n_commands > 0;
}

char *connector_domain(const Kvy__ModelSpec *spec, const struct digest *salt_key,
                       const struct request_body *body)
{
	if (!spec->server || body->bypasses_cache)
		return NULL;
	/* Under a key of its own, since an engine's error may quote the salt. */
	const struct digest key = digest_of(salt_key, sizeof(*salt_key));
	return salt_for(&key, body);
}
