#include "worker/blocks/service.h"
#include "base/descriptors.h"
#include "base/file.h"
#include "base/net.h"
#include "link/member.h"
#include "loop/pool.h"
#include "worker/blocks/budgets.h"
#include "worker/blocks/data_loop.h"
#include "worker/blocks/event_queue.h"
#include "worker/blocks/keyring.h"
#include "worker/blocks/listener.h"
#include "worker/blocks/protocol.h"
#include "worker/blocks/pull.h"

#include <sched.h>
#include <string.h>
#include <sys/param.h>
#include <sys/socket.h>

#define MAX_DATA_LOOPS 16
#define MAX_CONNECTIONS 4096
#define MAX_RINGS 64
#define GPU_THREADS 4

struct block_service {
	struct data_plane plane;
	struct store_event_queue *event_queue;
	struct mailbox *from_store; /* outlives the store, whose threads post to it */
	struct block_listeners *listeners;
	struct protocol *protocol; /* optional */
	char *local_url, *data_url;
	struct data_loop loops[MAX_DATA_LOOPS];
	size_t loop_count, next_loop;
};

static struct data_loop *next_loop(struct block_service *service)
{
	return &service->loops[service->next_loop++ % service->loop_count];
}

static void on_protocol_client(void *context, int fd)
{
	struct block_service *service = context;

	data_loop_adopt(next_loop(service), fd, FROM_SOCKET, service->protocol);
}

static void on_client(void *service, int fd)
{
	data_loop_adopt(next_loop(service), fd, FROM_SOCKET, NULL);
}

static void on_engine(void *service, int fd)
{
	data_loop_adopt(next_loop(service), fd, FROM_ENGINE, NULL);
}

static bool listen_for_peers(struct block_service *service, const struct settings *settings,
                             struct error *error)
{
	struct endpoint endpoint;

	if (strcasecmp(settings->data_listen, "none") == 0) {
		service->data_url = xstrdup("");
		return true;
	}
	service->data_url = member_listen(&endpoint, settings, settings->data_listen,
	                                  settings->data_advertise, error);
	if (!service->data_url)
		return fail_within(error, "--data-listen or --data-advertise");
	service->plane.tls = endpoint.tls;
	listeners_add_socket(service->listeners, endpoint.fd, on_client);
	return true;
}

static bool listen_locally(struct block_service *service, const char *directory,
                           struct error *error)
{
	char *absolute = realpath(directory, NULL);

	if (!absolute)
		return fail(error, "cannot use the directory %s: %m", directory);
	service->local_url = xformat("unix://%s/blocks.sock", absolute);
	free(absolute);
	int fd = net_listen_unix(service->local_url + strlen("unix://"), error);
	if (fd >= 0)
		listeners_add_socket(service->listeners, fd, on_client);
	return fd >= 0;
}

static void end_overdrafts(void *context)
{
	struct block_service *service = context;

	for (size_t i = 0; i < service->loop_count; i++)
		data_loop_end_overdrafts(&service->loops[i]);
}

static void on_overdrawn(void *context)
{
	struct block_service *service = context;

	mailbox_post(service->from_store, end_overdrafts, service);
}

static void on_store_changed(void *context, const struct store_event *event)
{
	struct block_service *service = context;

	arrivals_note(&service->plane.arrivals, event);
	event_queue_add(service->event_queue, event);
}

static bool open_store(struct block_service *service, const struct settings *settings,
                       struct error *error)
{
	struct gpu_budget vram_budget = {0};

	if (settings->vram_budget && !gpu_budget_parse(settings->vram_budget, &vram_budget, error))
		return fail_within(error, "--vram-budget");
	char *directory = xformat("%s/blocks", settings->dir);
	const struct store_config config = {.ram_budget = settings->ram_budget,
	                                    .disk_budget = settings->disk_budget,
	                                    .vram_budget = vram_budget,
	                                    .directory = directory,
	                                    .changed = on_store_changed,
	                                    .context = service,
	                                    .overdrawn = on_overdrawn,
	                                    .overdrawn_context = service};

	/* First, because a store with a vast budget is slow to start, or cannot. */
	block_budgets_check(settings, directory);
	service->plane.store = store_create(&config, error);
	free(directory);
	return service->plane.store != NULL;
}

static void start_loops(struct block_service *service)
{
	cpu_set_t cpus;

	service->loop_count = MAX_DATA_LOOPS;
	if (sched_getaffinity(0, sizeof(cpus), &cpus) == 0)
		service->loop_count = MIN((size_t)CPU_COUNT(&cpus), MAX_DATA_LOOPS);
	/* Half of the descriptors stay for the disk, the bus and the engines. */
	service->plane.connections_a_loop =
		howmany(MIN(MAX_CONNECTIONS, descriptor_limit() / 2), service->loop_count);
	service->plane.rings_a_loop = howmany(MAX_RINGS, service->loop_count);
	for (size_t i = 0; i < service->loop_count; i++)
		data_loop_start(&service->loops[i], &service->plane);
}

struct block_service *block_service_create(struct loop *control, const struct settings *settings,
                                           const struct block_hooks *hooks, struct error *error)
{
	struct block_service *service = xcalloc(1, sizeof(*service));

	service->plane.keyring = keyring_create();
	service->plane.hooks = *hooks;
	arrivals_init(&service->plane.arrivals);
	service->plane.control = mailbox_create(control);
	service->from_store = mailbox_create(control);
	service->event_queue = event_queue_create(control, hooks);
	service->listeners = listeners_create(control, service);
	/* The store refuses a directory that is in use before its socket could be replaced. */
	if (!listen_for_peers(service, settings, error) ||
	    !directory_create(settings->dir, error) || !open_store(service, settings, error) ||
	    !listen_locally(service, settings->dir, error)) {
		block_service_destroy(service);
		return NULL;
	}
	service->plane.puller = puller_create(control, service->plane.store, settings, hooks);
	service->plane.checker = pool_create(control, 1, 2 * MAX_CONNECTIONS);
	if (store_has_vram(service->plane.store))
		service->plane.gpu_threads = pool_create(control, GPU_THREADS, 2 * MAX_CONNECTIONS);
	start_loops(service);
	return service;
}

void block_service_close(struct block_service *service)
{
	if (!service->listeners)
		return;
	listeners_destroy(service->listeners);
	service->listeners = NULL;
	for (size_t i = 0; i < service->loop_count; i++)
		data_loop_stop(&service->loops[i]);
}

void block_service_destroy(struct block_service *service)
{
	if (!service)
		return;
	block_service_close(service);
	puller_destroy(service->plane.puller);
	pool_destroy(service->plane.checker);
	pool_destroy(service->plane.gpu_threads);
	for (size_t i = 0; i < service->loop_count; i++)
		data_loop_finish(&service->loops[i]);
	service->loop_count = 0;
	mailbox_destroy(service->plane.control);
	if (service->protocol)
		service->protocol->destroy(service->protocol);
	store_destroy(service->plane.store);
	mailbox_destroy(service->from_store);
	event_queue_destroy(service->event_queue);
	arrivals_finish(&service->plane.arrivals);
	keyring_destroy(service->plane.keyring);
	free(service->local_url);
	free(service->data_url);
	free(service);
}

const char *block_service_local_url(const struct block_service *service)
{
	return service->local_url;
}

const char *block_service_data_url(const struct block_service *service)
{
	return service->data_url;
}

void block_service_speak(struct block_service *service, struct protocol *protocol, int listener)
{
	service->protocol = protocol;
	listeners_add_socket(service->listeners, listener, on_protocol_client);
}

void block_service_divert(struct block_service *service,
                          void (*divert)(void *context, struct link *link), void *context)
{
	service->plane.divert = divert;
	service->plane.divert_context = context;
}

void block_service_adopt(struct block_service *service, int fd)
{
	data_loop_adopt(next_loop(service), fd, FROM_RELAY, NULL);
}

void block_service_report(const struct block_service *service, Kvy__Heartbeat *heartbeat)
{
	puller_report(service->plane.puller, heartbeat);
}

bool block_service_is_pulling(const struct block_service *service)
{
	return puller_is_busy(service->plane.puller);
}

void block_service_drain_stats(struct block_service *service, block_stats_visitor *visit,
                               void *context)
{
	for (size_t i = 0; i < service->loop_count; i++)
		block_stats_drain(&service->loops[i].stats, visit, context);
}

struct store *block_service_store(struct block_service *service)
{
	return service->plane.store;
}

void block_service_set_tenants(struct block_service *service, const Kvy__TenantTable *table)
{
	struct store_tenant_limits *tenants = xcalloc(table->n_tenants + 1, sizeof(*tenants));
	size_t count = 0;

	for (size_t i = 0; i < table->n_tenants; i++) {
		const Kvy__Tenant *tenant = table->tenants[i];

		if (!tenant_is_usable(tenant))
			continue;
		tenants[count] = (struct store_tenant_limits){.owner.epoch = tenant->epoch,
		                                              .max_bytes = tenant->max_bytes,
		                                              .max_pins = tenant->max_pins,
		                                              .max_writers = tenant->max_writers};
		memcpy(tenants[count++].owner.tenant_id, tenant->id.data, TENANT_ID_SIZE);
	}
	store_set_tenants(service->plane.store, table->revision, tenants, count);
	free(tenants);
	keyring_set_tenants(service->plane.keyring, table);
	for (size_t i = 0; i < service->loop_count; i++)
		data_loop_recheck_access(&service->loops[i]);
}

static void vacate_vram(void *store)
{
	store_vacate_vram(store);
}

bool block_service_claim_vram(struct block_service *service, const uint64_t claims[GPU_MAX_DEVICES])
{
	struct data_plane *plane = &service->plane;

	if (!plane->gpu_threads)
		return true;
	if (store_claim_vram(plane->store, claims) &&
	    !pool_submit(plane->gpu_threads, vacate_vram, NULL, plane->store))
		vacate_vram(plane->store);
	return store_vram_is_vacant(plane->store);
}

void block_service_trust_until(struct block_service *service, kvy_time end)
{
	keyring_trust_until(service->plane.keyring, end);
}

size_t block_service_take_events(struct block_service *service, struct store_event *events,
                                 size_t capacity, bool *lost)
{
	return event_queue_take(service->event_queue, events, capacity, lost);
}

int block_service_engine_link(struct block_service *service, struct error *error)
{
	int pair[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) != 0) {
		error_format(error, "cannot make the engine's link to the block store: %m");
		return -1;
	}
	listeners_add_dialer(service->listeners, pair[0], on_engine);
	return pair[1];
}

bool block_service_grant(struct block_service *service, const uint8_t tenant_id[TENANT_ID_SIZE],
                         const char *domain, char grant[GRANT_SIZE])
{
	return keyring_grant(service->plane.keyring, tenant_id, domain, grant);
}

void block_service_end_grant(struct block_service *service, const char *grant)
{
	keyring_end_grant(service->plane.keyring, grant);
}
