#include "frontend/api/salt.h"
#include "base/text.h"

#include <endian.h>
#include <string.h>

struct digest salt_key_of(const Kvy__Tenant *tenant)
{
	struct {
		struct digest secret;
		uint64_t epoch;
	} seed = {digest_of(tenant->peer_key.data, tenant->peer_key.len), htole64(tenant->epoch)};

	return digest_of(&seed, sizeof(seed));
}

char *salt_for(const struct digest *key, const struct request_body *body)
{
	const char *domain = body->domain ? body->domain : "";
	struct digest seed[2] = {*key, digest_of(domain, strlen(domain))};

	if (body->bypasses_cache)
		random_fill(&seed[1], sizeof(seed[1]));
	struct digest salt = digest_of(seed, sizeof(seed));
	return text_hex(salt.bytes, DIGEST_SIZE);
}
