#include "worker.h"
#include "base/file.h"
#include "worker/blocks/service.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

const kvy_identity test_id = {.tenant = "alice", .model = "model", .abi = "test/1", .dtype = "f16"};
const kvy_call patient = {.timeout_ms = 120000};
kvy_client *alice;

/* What tasks take and give. */
static struct {
	struct budgets budgets;
	char directory[32];
	char local_url[PATH_MAX], data_url[64];
	uint64_t epoch;
	struct store_usage usage;
	uint64_t claims[GPU_MAX_DEVICES], max_bytes;
	bool vacant;
	kvy_prefix prefix;
} * shared;

static int orders;
static pid_t child;
static size_t damaged_size;

/* In the worker's process. */
static struct loop *control;
static struct block_service *service;

static void on_order(evutil_socket_t fd, UNUSED short what, UNUSED void *context)
{
	void (*task)(void);

	if (read(fd, &task, sizeof(task)) != sizeof(task)) {
		loop_stop(control);
		return;
	}
	task();
	check(write(fd, "", 1) == 1);
}

static void serve(int fd)
{
	control = loop_create();
	struct event *event =
		event_new(loop_base(control), fd, EV_READ | EV_PERSIST, on_order, NULL);
	event_add(event, NULL);
	loop_run(control);
	block_service_destroy(service);
	directory_remove(shared->directory);
	event_free(event);
	loop_destroy(control);
}

void worker_fork(void)
{
	int pair[2];

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	              0);
	check(shared != MAP_FAILED && socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair) == 0);
	check((child = fork()) >= 0);
	close(pair[child == 0]);
	orders = pair[child != 0];
	if (child == 0) {
		serve(orders);
		exit(0);
	}
}

void worker_join(void)
{
	int status;

	close(orders);
	check(waitpid(child, &status, 0) == child && status == 0);
}

void worker_run(void (*task)(void))
{
	char answer;

	check(send(orders, &task, sizeof(task), MSG_NOSIGNAL) == sizeof(task));
	check(read(orders, &answer, 1) == 1);
}

static struct store_owner owner_of(const char *name)
{
	struct store_owner owner = {.epoch = shared->epoch};

	memset(owner.tenant_id, *name, TENANT_ID_SIZE);
	return owner;
}

static void push_tenants(void)
{
	char *names[] = {"alice", "bob"}, *keys[] = {ALICE_KEY, BOB_KEY};
	struct store_owner owners[2];
	struct digest digests[2];
	Kvy__Tenant tenants[2];
	Kvy__TenantTable table = KVY__TENANT_TABLE__INIT;

	for (size_t i = 0; i < 2; i++) {
		owners[i] = owner_of(names[i]);
		digests[i] = digest_of(keys[i], strlen(keys[i]));
		kvy__tenant__init(&tenants[i]);
		tenants[i].name = names[i];
		tenants[i].id = (ProtobufCBinaryData){TENANT_ID_SIZE, owners[i].tenant_id};
		tenants[i].key_digest = (ProtobufCBinaryData){DIGEST_SIZE, digests[i].bytes};
		tenants[i].peer_key = tenants[i].key_digest;
		tenants[i].epoch = shared->epoch;
		tenants[i].max_bytes = shared->max_bytes;
	}
	table.revision = shared->epoch;
	table.n_tenants = 2;
	table.tenants = (Kvy__Tenant *[]){&tenants[0], &tenants[1]};
	block_service_set_tenants(service, &table);
}

static void on_locate(UNUSED void *context, struct locate *locate,
                      UNUSED const Kvy__Locate *question)
{
	block_service_located(locate, NULL);
}

static void destroy_service(void)
{
	block_service_destroy(service);
	service = NULL;
}

static void create_service(void)
{
	static const struct block_hooks hooks = {.locate = on_locate};
	const struct settings settings = {.dir = shared->directory,
	                                  .data_listen = "127.0.0.1:0",
	                                  .ram_budget = shared->budgets.ram,
	                                  .vram_budget = shared->budgets.vram,
	                                  .disk_budget = shared->budgets.disk};
	struct error error;

	destroy_service();
	service = block_service_create(control, &settings, &hooks, &error);
	if (!service)
		check_failed(__FILE__, __LINE__, error.message);
	push_tenants();
	snprintf(shared->local_url, sizeof(shared->local_url), "%s",
	         block_service_local_url(service));
	snprintf(shared->data_url, sizeof(shared->data_url), "%s", block_service_data_url(service));
}

void worker_start(struct budgets budgets)
{
	shared->budgets = budgets;
	shared->epoch = 1;
	shared->max_bytes = 0;
	snprintf(shared->directory, sizeof(shared->directory), "/tmp/kvyard-gpu-XXXXXX");
	check(mkdtemp(shared->directory));
	worker_run(create_service);
	check(kvy_open(shared->local_url, ALICE_KEY, &alice) == KVY_OK);
}

void worker_restart(void)
{
	worker_run(create_service);
}

void worker_stop(void)
{
	worker_run(destroy_service);
	kvy_close(alice);
	directory_remove(shared->directory);
}

const char *worker_local_url(void)
{
	return shared->local_url;
}

const char *worker_data_url(void)
{
	return shared->data_url;
}

static void read_usage(void)
{
	shared->usage = store_usage(block_service_store(service));
}

struct store_usage worker_usage(void)
{
	worker_run(read_usage);
	return shared->usage;
}

void worker_purge(void)
{
	shared->epoch++;
	worker_run(push_tenants);
}

static void claim_vram(void)
{
	shared->vacant = block_service_claim_vram(service, shared->claims);
}

void worker_claim_gpus(uint64_t devices, uint64_t bytes)
{
	for (size_t gpu = 0; gpu < GPU_MAX_DEVICES; gpu++)
		shared->claims[gpu] = devices >> gpu & 1 ? bytes : 0;
	eventually((worker_run(claim_vram), shared->vacant));
}

void worker_release_vram(bool lent)
{
	worker_claim_gpus(UINT64_MAX, lent ? STORE_WHOLE_GPU : 0);
}

void worker_set_quota(uint64_t max_bytes)
{
	shared->max_bytes = max_bytes;
	worker_run(push_tenants);
}

static void damage_ram(void)
{
	struct store *store = block_service_store(service);
	const struct store_owner owner = owner_of("alice");
	struct block_scope scope;
	struct store_pin *pin;
	bool later;

	block_scope_of(&test_id, &scope);
	const struct block_name name = block_name_of(&scope, &shared->prefix);
	check(store_acquire(store, &owner, &name, 0, NULL, &pin, &later) == KVY_OK && !later);
	((uint8_t *)store_pin_payload(pin).runs->iov_base)[100] ^= 1;
	store_release(store, pin);
}

void worker_damage_ram(const kvy_prefix *prefix)
{
	shared->prefix = *prefix;
	worker_run(damage_ram);
}

static int damage_file(const char *path, const struct stat *status, int kind)
{
	uint8_t byte;

	if (kind != FTW_F || (size_t)status->st_size < damaged_size)
		return 0;
	int fd = open(path, O_RDWR | O_CLOEXEC);
	check(pread(fd, &byte, 1, status->st_size / 2) == 1);
	check(pwrite(fd, &(uint8_t){byte ^ 1}, 1, status->st_size / 2) == 1);
	return close(fd);
}

void worker_damage_files(size_t size)
{
	damaged_size = size;
	check(ftw(shared->directory, damage_file, 8) == 0);
}
