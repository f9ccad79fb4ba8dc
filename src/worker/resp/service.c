#include "worker/resp/service.h"
#include "base/endpoint.h"
#include "base/log.h"
#include "worker/resp/session.h"

#include <string.h>

#define SWEEP_PERIOD SECOND

static void sweep(void *context)
{
	struct resp_service *service = context;

	keyspace_end_holds(service->keyspace, clock_now());
}

static void destroy(struct protocol *protocol)
{
	struct resp_service *service = (struct resp_service *)protocol;

	timer_free(service->sweeper);
	keyspace_destroy(service->keyspace);
	free(service->url);
	free(service);
}

/* Redis clients would take the member's name in NAME@HOST:PORT for a user's. */
static char *url_of(const struct endpoint *endpoint)
{
	return xformat("%s://%s", endpoint->tls ? "rediss" : "redis", endpoint_place(endpoint));
}

struct resp_service *resp_service_create(struct loop *control, struct block_service *blocks,
                                         const struct settings *settings, struct error *error)
{
	struct endpoint endpoint;

	if (!endpoint_open(&endpoint, settings, settings->resp_listen, NULL, error)) {
		error_prefix(error, "--resp-listen");
		return NULL;
	}
	struct resp_service *service = xmalloc(sizeof(*service));
	*service = (struct resp_service){
		.protocol = {.open = session_open,
	                     .blocked = session_read_ahead,
	                     .unwatch = session_unwatch,
	                     .has_pin = session_has_pin,
	                     .close = session_close,
	                     .destroy = destroy,
	                     .tls = endpoint.tls},
		.keyspace = keyspace_create(block_service_store(blocks)),
		.sweeper = timer_new(control, sweep, service),
		.url = url_of(&endpoint),
	};
	timer_every(service->sweeper, SWEEP_PERIOD);
	block_service_speak(blocks, &service->protocol, endpoint.fd);
	log_info("serving the Redis protocol at %s", service->url);
	if (strchr(endpoint.address, '@'))
		log_warn("Redis clients that check host names will refuse this worker, whose "
		         "certificate lacks that host; give it to 'kvyard node add --advertise'");
	free(endpoint.address);
	return service;
}

void resp_service_report(const struct resp_service *service, Kvy__Heartbeat *heartbeat)
{
	if (!service)
		return;
	heartbeat->resp_url = service->url;
	heartbeat->resp_dropped_sets = service->dropped_sets;
}
