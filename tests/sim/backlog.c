#include "backlog.h"
#include "admin.h"
#include "chance.h"
#include "clients.h"
#include "trace.h"

#include <sys/param.h>

#define MODEL 0
#define MAX_REPLICAS 3
#define MAX_WEIGHT 4
#define FLEX_CLIENTS 3 /* of a tenant, on each of its frontends */
#define MEASURED_REQUESTS 300
/* A piece takes up to this for each slot of the model, so any fleet ends some 20 requests a second.
 */
#define PIECE_TIME_A_SLOT (60 * MILLISECOND)
#define QUIET_TOKENS 10
#define QUIET_PAUSE (2 * SECOND)

struct backlog_client {
	struct request_spec spec;
	bool is_quiet;
	struct sim_event next;
};

static struct backlog_client clients[TENANTS * FRONTENDS * 40];
static size_t client_count;
static struct contest contest;
static size_t wanted_replicas;
static bool is_running;

static void send_next(void *context)
{
	clients_send(&((struct backlog_client *)context)->spec);
}

static void on_done(void *context)
{
	struct backlog_client *client = context;

	if (is_running)
		sim_schedule(&client->next, client->is_quiet ? QUIET_PAUSE : MILLISECOND);
}

static void add_client(struct request_spec spec, bool is_quiet)
{
	struct backlog_client *client = &clients[client_count++];

	spec.done = on_done;
	spec.context = client;
	*client = (struct backlog_client){spec, is_quiet, {.task = send_next, .context = client}};
}

/* On each frontend, more than its replicas and their workers' queues take. */
static void invent_tenant(size_t tenant, unsigned slots, bool is_quiet)
{
	struct contestant *own = &contest.tenants[tenant];
	size_t frontends = 1 + chance_below((1U << FRONTENDS) - 1);
	size_t depth = contest.replicas * (2 * slots + 1) + 2;
	struct request_spec spec = {.tenant = tenant, .model = MODEL, .must_succeed = true};

	if (is_quiet)
		frontends = (size_t)1 << chance_below(FRONTENDS);
	*own = (struct contestant){.weight = 1 + (unsigned)chance_below(MAX_WEIGHT),
	                           .is_quiet = is_quiet,
	                           .has_flex = !is_quiet && chance_percent(40)};
	spec.work = (struct engine_work){
		.cached_tokens = is_quiet ? 0 : (unsigned)chance_below(2000),
		.piece_time = PIECE_TIME_A_SLOT * (kvy_duration)(contest.replicas * slots)};
	spec.work.prompt_tokens = spec.work.cached_tokens +
	                          (is_quiet ? QUIET_TOKENS : 100 + (unsigned)chance_below(300));
	trace(NULL, "%s has weight %u, computes %u of %u tokens, and uses frontends %#zx%s%s",
	      tenant_names[tenant], own->weight, spec.work.prompt_tokens - spec.work.cached_tokens,
	      spec.work.prompt_tokens, frontends, own->has_flex ? ", with flex" : "",
	      is_quiet ? ", now and then" : "");
	for (size_t i = 0; i < FRONTENDS; i++) {
		size_t count = is_quiet ? 1 : depth + (own->has_flex ? FLEX_CLIENTS : 0);

		spec.host = frontend_host(i);
		for (size_t j = 0; j < count && frontends >> i & 1; j++) {
			spec.is_flex = j >= depth;
			add_client(spec, is_quiet);
		}
	}
	admin_add_weighted(tenant, own->weight);
}

bool backlog_set_up(void)
{
	size_t open = 0;

	for (size_t node = 0; node < NODES; node++)
		open += node_is_open(node);
	struct sim_revision *revision = open ? revision_invent(MODEL) : NULL;

	if (!revision)
		return false;
	size_t replicas = 1 + chance_below(MAX_REPLICAS);

	revision->load_time = 200 * MILLISECOND;
	revision->memory = 2 * GIB;
	contest = (struct contest){.replicas = MIN(replicas, open), .slots = revision->slots};
	wanted_replicas = chance_percent(30) ? 1 : contest.replicas;
	for (size_t tenant = 0; tenant < TENANTS; tenant++)
		invent_tenant(tenant, revision->slots, tenant == 0 && chance_percent(50));
	admin_add_scaled(revision, wanted_replicas, contest.replicas);
	return true;
}

void backlog_start(void)
{
	is_running = true;
	wanted_replicas = contest.replicas;
	for (size_t i = 0; i < client_count; i++)
		sim_schedule(&clients[i].next, chance_between(0, 500 * MILLISECOND));
}

bool backlog_has_replicas(struct finding *finding)
{
	finding->check = "convergence";
	return count_replicas(MODEL) == wanted_replicas ||
	       fail(&finding->error, "%s has %zu of %zu replicas%s", models[MODEL].name,
	            count_replicas(MODEL), wanted_replicas, is_running ? ", and a backlog" : "");
}

void backlog_measure(void)
{
	check_contest_begins(&contest);
}

bool backlog_is_measured(struct finding *finding)
{
	finding->check = "queues";
	return contest.turns >= MEASURED_REQUESTS ||
	       fail(&finding->error, "only %u requests of a backlog have begun", contest.turns);
}

void backlog_stop(void)
{
	check_contest_ends();
	is_running = false;
	for (size_t i = 0; i < client_count; i++)
		sim_cancel(&clients[i].next);
	clients_hang_up();
}
