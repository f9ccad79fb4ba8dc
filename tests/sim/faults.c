#include "faults.h"
#include "chance.h"
#include "cluster.h"
#include "fake/blocks.h"
#include "fake/bucket.h"
#include "fake/checkpoints.h"
#include "fake/engine.h"
#include "tally.h"
#include "trace.h"

#include <sys/param.h>

enum fault_target {
	TARGET_HOST,
	TARGET_FRONTEND,
	TARGET_WORKER,
	TARGET_CLUSTER,
};

struct fault {
	const struct fault_kind *kind;
	struct sim_host *host; /* NULL for the cluster */
	kvy_duration duration;
	struct sim_event end;
};

struct fault_kind {
	const char *name;
	enum fault_target target;
	void (*begin)(const struct fault *fault);
	void (*end)(const struct fault *fault); /* NULL for one that disturbs no process or link */
	int variant;
	bool loses_engines;
};

static void crash(const struct fault *fault)
{
	cluster_crash(fault->host, fault->duration);
}

static void terminate(const struct fault *fault)
{
	cluster_terminate(fault->host, fault->duration);
}

static void await_restart(UNUSED const struct fault *fault)
{
}

static void cut_link(const struct fault *fault)
{
	fault->host->link = fault->kind->variant;
}

static void mend_link(const struct fault *fault)
{
	fault->host->link = LINK_UP;
}

static void cut_power(const struct fault *fault)
{
	cut_link(fault);
	cluster_crash(fault->host, fault->duration + MILLISECOND);
	/* A new boot of the kernel, with a clock and an instance of its own. */
	fault->host->clock_offset = chance_between(SECOND, MINUTE) - sim_now();
}

static void pause_process(const struct fault *fault)
{
	fault->host->paused = cluster_is_running(fault->host);
}

static void resume_process(const struct fault *fault)
{
	sim_resume(fault->host);
}

static void begin_loss(const struct fault *fault)
{
	fault->host->loss_percent = 1 + (unsigned)chance_below(40);
}

static void end_loss(const struct fault *fault)
{
	fault->host->loss_percent = 0;
}

static void begin_delay(const struct fault *fault)
{
	fault->host->delay = chance_between(10 * MILLISECOND, 2 * SECOND);
}

static void end_delay(const struct fault *fault)
{
	fault->host->delay = 0;
}

static void split(UNUSED const struct fault *fault)
{
	for (size_t i = 0; i < HOSTS; i++)
		hosts[i].split = chance_percent(40);
}

static void rejoin(UNUSED const struct fault *fault)
{
	for (size_t i = 0; i < HOSTS; i++)
		hosts[i].split = false;
}

static void harm_jetstream(const struct fault *fault)
{
	jetstream_health = fault->kind->variant;
}

static void mend_jetstream(UNUSED const struct fault *fault)
{
	jetstream_health = JETSTREAM_WELL;
}

static void hide_files(const struct fault *fault)
{
	files_hidden[fault->host->number] = true;
}

static void show_files(const struct fault *fault)
{
	files_hidden[fault->host->number] = false;
}

static void duplicate(const struct fault *fault)
{
	cluster_duplicate(fault->host->number);
}

static void harm_engine(const struct fault *fault)
{
	struct sim_engine *engine = engines_on(fault->host);

	while (engine && engine->next && chance_percent(50))
		engine = engine->next;
	if (engine)
		engine_afflict(engine, fault->kind->variant, fault->duration);
}

static void lose_events(const struct fault *fault)
{
	blocks_lose_events(fault->host);
}

static void evict_block(const struct fault *fault)
{
	blocks_evict(fault->host);
}

static const struct fault_kind kinds[] = {
	{"crashes", TARGET_WORKER, crash, await_restart, .loses_engines = true},
	{"crashes", TARGET_FRONTEND, crash, .end = await_restart},
	{"gets SIGTERM", TARGET_WORKER, terminate, await_restart, .loses_engines = true},
	{"gets SIGTERM", TARGET_FRONTEND, terminate, .end = await_restart},
	{"loses power", TARGET_HOST, cut_power, mend_link, LINK_SILENT, .loses_engines = true},
	{"is paused", TARGET_HOST, pause_process, .end = resume_process},
	{"is disconnected", TARGET_HOST, cut_link, mend_link, .variant = LINK_CLOSED},
	{"is cut off unawares", TARGET_HOST, cut_link, mend_link, .variant = LINK_SILENT},
	{"loses messages", TARGET_HOST, begin_loss, .end = end_loss},
	{"has a slow link", TARGET_HOST, begin_delay, .end = end_delay},
	{"NATS is partitioned", TARGET_CLUSTER, split, .end = rejoin},
	{"JetStream is slow", TARGET_CLUSTER, harm_jetstream, mend_jetstream,
         .variant = JETSTREAM_SLOW},
	{"JetStream loses replies", TARGET_CLUSTER, harm_jetstream, mend_jetstream,
         .variant = JETSTREAM_LOSSY},
	{"JetStream hangs", TARGET_CLUSTER, harm_jetstream, mend_jetstream,
         .variant = JETSTREAM_HUNG},
	{"JetStream is full", TARGET_CLUSTER, harm_jetstream, mend_jetstream,
         .variant = JETSTREAM_FULL},
	{"cannot see the files", TARGET_FRONTEND, hide_files, .end = show_files},
	{"gets a duplicate", TARGET_WORKER, duplicate, await_restart, .loses_engines = true},
	{"an engine dies", TARGET_WORKER, harm_engine, NULL, ENGINE_DIES, .loses_engines = true},
	{"an engine freezes", TARGET_WORKER, harm_engine, .variant = ENGINE_FREEZES},
	{"an engine labours", TARGET_WORKER, harm_engine, .variant = ENGINE_LABOURS},
	{"an engine overloads", TARGET_WORKER, harm_engine, .variant = ENGINE_OVERLOADS},
	{"loses block events", TARGET_WORKER, .begin = lose_events},
	{"evicts a block", TARGET_WORKER, .begin = evict_block},
};

static struct fault faults[COUNT_OF(kinds)][HOSTS];
static size_t enabled[COUNT_OF(kinds)], enabled_count, under_way;
static kvy_duration longest_gap;
static kvy_time last_disturbance;
static struct sim_event next_fault;

static struct sim_host *pick_host(enum fault_target target)
{
	if (target == TARGET_CLUSTER)
		return NULL;
	if (target == TARGET_FRONTEND || (target == TARGET_HOST && chance_percent(45)))
		return frontend_host(chance_below(FRONTENDS));
	return &hosts[chance_below(NODES)];
}

static void end_fault(void *context)
{
	struct fault *fault = context;

	sim_cancel(&fault->end);
	trace(fault->host, "fault ends: %s", fault->kind->name);
	fault->kind->end(fault);
	under_way--;
	last_disturbance = sim_now();
}

static void inject(UNUSED void *context)
{
	size_t index = enabled[chance_below(enabled_count)];
	const struct fault_kind *kind = &kinds[index];
	struct sim_host *host = pick_host(kind->target);
	struct fault *fault = &faults[index][host ? host->number : 0];
	kvy_duration duration =
		chance_between(50 * MILLISECOND, (chance_percent(50) ? 3 : 20) * SECOND);

	sim_schedule(&next_fault, chance_between(0, longest_gap));
	if (sim_is_pending(&fault->end))
		return;
	*fault = (struct fault){kind, host, duration, {.task = end_fault, .context = fault}};
	trace(host, "fault for %.1f s: %s", (double)duration / SECOND, kind->name);
	tally->faults++;
	kind->begin(fault);
	if (!kind->end)
		return;
	under_way++;
	sim_schedule(&fault->end, duration);
}

static void start(kvy_duration gap)
{
	longest_gap = gap;
	next_fault.task = inject;
	if (enabled_count)
		sim_schedule(&next_fault, chance_between(0, longest_gap));
}

void faults_start(void)
{
	static const unsigned shares[] = {0, 10, 10, 25, 25, 50, 50, 100};
	unsigned share = shares[chance_below(COUNT_OF(shares))];
	/* Only an undisturbed cluster can be held to its deadlines. */
	bool only_engines = chance_percent(15);

	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		if (only_engines ? !kinds[i].end && chance_percent(50) : chance_percent(share))
			enabled[enabled_count++] = i;
	start(chance_between(SECOND, 10 * SECOND));
}

void faults_start_sparse(void)
{
	enabled_count = 0;
	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		if (!kinds[i].loses_engines)
			enabled[enabled_count++] = i;
	start(3 * MINUTE);
}

void faults_stop(void)
{
	sim_cancel(&next_fault);
	for (size_t i = 0; i < COUNT_OF(kinds); i++)
		for (struct fault *fault = faults[i]; fault < faults[i] + HOSTS; fault++)
			if (sim_is_pending(&fault->end))
				end_fault(fault);
	engines_heal();
	cluster_hurry();
}

kvy_time faults_last_disturbance(void)
{
	return under_way ? sim_now() : MAX(last_disturbance, cluster_last_change());
}
