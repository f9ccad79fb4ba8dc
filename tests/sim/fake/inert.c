/* What the simulated cluster calls, and needs nothing of. */
#include "checkpoint/chunk_client.h"
#include "checkpoint/chunk_server.h"
#include "checkpoint/staging.h"
#include "download/cache.h"
#include "link/member.h"
#include "store/listing.h"
#include "worker/blocks/service.h"
#include "worker/resp/service.h"
#include "worker/resp/value.h"

/* Each function here ignores its arguments. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

struct chunk_server *chunk_server_create(struct loop *loop, const struct chunk_finder *finder)
{
	return NULL;
}

void chunk_server_listen(struct chunk_server *chunk_server, int fd, struct tls *tls)
{
}

void chunk_server_destroy(struct chunk_server *chunk_server)
{
}

void chunk_client_destroy(struct chunk_client *chunk_client)
{
}

void download_lease_release(struct download_lease *lease)
{
}

char *member_listen(struct endpoint *endpoint, const struct settings *settings, const char *listen,
                    const char *advertise, struct error *error)
{
	*endpoint = (struct endpoint){.fd = -1};
	return xstrdup("tcp://frontend:1");
}

void checkpoint_cache_share(struct checkpoint_cache *cache, const char *roots)
{
}

void resp_service_report(const struct resp_service *service, Kvy__Heartbeat *heartbeat)
{
}

void block_service_divert(struct block_service *service,
                          void (*divert)(void *context, struct link *link), void *context)
{
}

void block_service_trust_until(struct block_service *service, kvy_time end)
{
}

void block_service_report(const struct block_service *service, Kvy__Heartbeat *heartbeat)
{
}

void block_service_drain_stats(struct block_service *service, block_stats_visitor *visit,
                               void *context)
{
}

bool block_service_claim_vram(struct block_service *service, const uint64_t claims[GPU_MAX_DEVICES])
{
	return true;
}

int block_service_engine_link(struct block_service *service, struct error *error)
{
	return 0;
}

bool store_shares_disk(const struct store *store, const char *path)
{
	return false;
}

void store_hurry_writes(struct store *store)
{
}

struct block_scope value_scope(const char *tenant, const char *domain)
{
	return (struct block_scope){0};
}
