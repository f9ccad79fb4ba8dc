#include "fake/engine.h"
#include "base/memory.h"
#include "chance.h"
#include "check/check.h"
#include "cluster.h"
#include "fake/blocks.h"
#include "fake/loop.h"
#include "http/client.h"
#include "http/reply.h"
#include "tally.h"
#include "trace.h"
#include "worker/engines/process.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <utlist.h>

#define HEALTH(rate) "{\"prefill_tokens_per_second\":" #rate ",\"block_tokens\":16,\"layout\":1}"
#define POLL_PERIOD (10 * MILLISECOND)

struct engine_process {
	struct sim_engine engine; /* first, so that one converts to the other */
	struct process_watcher watcher;
	char socket[32];
	pid_t pid;
	kvy_time loaded;
	bool dead;
	const char *how;
	struct sim_event death, report;
	kvy_time afflicted_until[ENGINE_FAULTS];
};

struct http_client {
	struct sim_host *host;
};

struct http_call {
	struct http_call_spec spec;
	struct sim_host *host;
	struct engine_process *process; /* NULL when nothing listens */
	struct sim_event step;
	kvy_time started, last_byte;
	bool is_request;
	bool only_prefills, awaits_prefiller;
	struct engine_work work;
	unsigned status, pieces_left;
	unsigned long id;
	uint64_t number; /* its worker's for a request, or the one whose count it asks for */
	char grant[64], prefill[32];
	struct http_call *prev, *next;
};

static struct sim_engine *engines[HOSTS];
static struct http_call *calls[HOSTS];
static kvy_time last_death;
/* The latest requests that have ended, with the pieces that they got. */
static struct ended_request {
	uint64_t number;
	struct engine_work work;
} ended_requests[64];
static size_t ended_count;
unsigned stall_percent;

struct sim_engine *engines_on(const struct sim_host *host)
{
	return engines[host->number];
}

size_t engine_requests_on(const struct sim_host *host)
{
	size_t count = 0;

	for (const struct http_call *call = calls[host->number]; call; call = call->next)
		count += call->is_request;
	return count;
}

kvy_duration engine_busy_time(const struct sim_engine *engine)
{
	kvy_duration sum = engine->ended_requests_time;

	for (const struct http_call *call = calls[engine->host->number]; call; call = call->next)
		if (call->is_request && call->process == (const struct engine_process *)engine)
			sum += sim_now() - call->started;
	return sum;
}

struct engine_usage engine_usage_of(const struct engine_work *work)
{
	struct engine_usage usage;

	snprintf(usage.text, sizeof(usage.text),
	         "%s{\"usage\":{\"prompt_tokens\":%u,\"completion_tokens\":%u,"
	         "\"prompt_tokens_details\":{\"cached_tokens\":%u}}}\n\n",
	         work->streams ? "data: " : "", work->prompt_tokens, work->pieces,
	         work->cached_tokens);
	return usage;
}

static bool suffers(const struct engine_process *process, enum engine_fault fault)
{
	return sim_now() < process->afflicted_until[fault];
}

static void wake_calls(const struct engine_process *process)
{
	for (struct http_call *call = calls[process->engine.host->number]; call; call = call->next)
		if (call->process == process)
			sim_schedule(&call->step, 10 * MICROSECOND);
}

static void release(struct engine_process *process)
{
	struct sim_host *host = process->engine.host;

	if (process->dead)
		return;
	trace(host, "engine %s %s", process->engine.revision->path, process->how);
	process->dead = true;
	DL_DELETE(engines[host->number], &process->engine);
	wake_calls(process);
	for (struct http_call *call = calls[host->number]; call; call = call->next)
		if (call->process == process)
			call->process = NULL;
}

static void die(void *context)
{
	struct engine_process *process = context;

	release(process);
	sim_schedule(&process->report, chance_between(100 * MICROSECOND, 20 * MILLISECOND));
}

static void report_death(void *context)
{
	struct engine_process *process = context;
	const struct process_watcher watcher = process->watcher;
	const char *how = process->how;

	process_destroy(process);
	watcher.ended(watcher.context, false, how);
}

static void doom(struct engine_process *process, kvy_duration delay, const char *how)
{
	if (process->dead)
		return;
	process->how = how;
	sim_schedule(&process->death, delay);
}

void engine_afflict(struct sim_engine *engine, enum engine_fault fault, kvy_duration duration)
{
	struct engine_process *process = (struct engine_process *)engine;

	engine->sound_from = MAX(engine->sound_from, sim_now() + duration);
	if (fault == ENGINE_FREEZES && !suffers(process, fault))
		engine->frozen_since = sim_now();
	process->afflicted_until[fault] = sim_now() + duration;
	if (fault != ENGINE_DIES)
		return;
	last_death = sim_now();
	doom(process, 0, "was killed by signal 11");
}

kvy_time engines_last_death(void)
{
	return last_death;
}

kvy_duration engine_frozen_for(const struct sim_engine *engine)
{
	return suffers((const struct engine_process *)engine, ENGINE_FREEZES)
	               ? sim_now() - engine->frozen_since
	               : 0;
}

void engines_heal(void)
{
	for (size_t i = 0; i < WORKERS; i++) {
		for (struct sim_engine *engine = engines[i]; engine; engine = engine->next) {
			struct engine_process *process = (struct engine_process *)engine;

			memset(process->afflicted_until, 0, sizeof(process->afflicted_until));
			engine->sound_from = MIN(engine->sound_from, sim_now());
			wake_calls(process);
		}
	}
}

static const char *option_of(const struct words *argv, const char *name)
{
	for (size_t i = 0; i + 1 < argv->count; i++)
		if (strcmp(argv->items[i], name) == 0)
			return argv->items[i + 1];
	abort();
}

struct engine_process *process_start(struct loop *loop, const struct command_line *command,
                                     const struct process_watcher *watcher,
                                     UNUSED struct error *error)
{
	struct sim_host *host = loop->host;
	const struct sim_revision *revision = revision_at(option_of(&command->argv, "--model"));
	struct engine_process *process = xmalloc(sizeof(*process));
	kvy_duration load_time = chance_between(revision->load_time / 10 * 9, revision->load_time);
	bool flawed = revision_fails_on(revision, cluster_node_of(host));

	*process = (struct engine_process){.engine = {host, revision, .started = sim_now()},
	                                   .watcher = *watcher,
	                                   .pid = 1000 + (pid_t)chance_below(1000000),
	                                   .loaded = flawed ? INT64_MAX : sim_now() + load_time,
	                                   .death = {.task = die, .context = process},
	                                   .report = {host, report_death, .context = process}};
	snprintf(process->socket, sizeof(process->socket), "/%s",
	         option_of(&command->argv, "--socket"));
	DL_APPEND(engines[host->number], &process->engine);
	trace(host, "engine %s starts", revision->path);
	check_engine_started(&process->engine);
	if (flawed && revision->flaw == FLAW_EXITS)
		doom(process, load_time, "exited with status 1");
	return process;
}

static void note_signal(struct engine_process *process)
{
	if (!process->dead && !process->engine.stopping && !process->engine.host->crashed)
		check_engine_stopped(&process->engine);
	process->engine.stopping = true;
}

void process_stop(struct engine_process *process, kvy_duration timeout)
{
	kvy_duration delay = chance_between(MILLISECOND, 400 * MILLISECOND);

	note_signal(process);
	if (timeout && suffers(process, ENGINE_FREEZES))
		delay += timeout;
	doom(process, delay, "was stopped");
}

void process_destroy(struct engine_process *process)
{
	if (!process)
		return;
	note_signal(process);
	if (!process->dead)
		process->how = "was killed";
	release(process);
	sim_cancel(&process->death);
	sim_cancel(&process->report);
	free(process);
}

pid_t process_pid(const struct engine_process *process)
{
	return process->pid;
}

bool process_is_running(const struct engine_process *process)
{
	return !process->dead;
}

kvy_duration process_cpu_time(const struct engine_process *process)
{
	kvy_time until = process->afflicted_until[ENGINE_LABOURS];

	return suffers(process, ENGINE_FREEZES) || until < sim_now() ? until : sim_now();
}

struct http_client *http_client_create(struct loop *loop)
{
	struct http_client *client = xmalloc(sizeof(*client));

	client->host = loop->host;
	return client;
}

void http_client_destroy(struct http_client *client)
{
	assert(!client || !calls[client->host->number]);
	free(client);
}

static void free_slot(struct sim_engine *engine, kvy_duration held)
{
	if (engine->requests-- == engine->revision->slots)
		engine->last_full = sim_now();
	engine->ended_requests_time += held;
	engine->longest_request = MAX(engine->longest_request, held);
}

void http_call_cancel(struct http_call *call)
{
	if (!call)
		return;
	if (call->is_request && call->process)
		free_slot(&call->process->engine, sim_now() - call->started);
	if (call->is_request) {
		struct ended_request *ended =
			&ended_requests[ended_count++ % COUNT_OF(ended_requests)];

		*ended = (struct ended_request){call->number, call->work};
		ended->work.pieces -= call->pieces_left;
		ended->work.streams = false;
	}
	sim_cancel(&call->step);
	DL_DELETE(calls[call->host->number], call);
	free(call);
}

static void end(struct http_call *call, const char *failure)
{
	const struct http_call_spec spec = call->spec;
	unsigned status = call->status;

	http_call_cancel(call);
	spec.end(spec.context, status, failure);
}

static void send_head(struct http_call *call, unsigned status)
{
	call->status = status;
	if (call->spec.head)
		call->spec.head(call->spec.context, status,
		                call->work.streams && status == 200 ? HTTP_EVENTS : HTTP_JSON);
}

static void send_text(struct http_call *call, const char *text)
{
	call->last_byte = sim_now();
	if (call->spec.data)
		call->spec.data(call->spec.context, text, strlen(text));
}

static void answer_at_once(struct http_call *call, unsigned status, const char *body)
{
	send_head(call, status);
	send_text(call, body);
	end(call, NULL);
}

static void answer_probe(struct http_call *call)
{
	struct sim_engine *engine = &call->process->engine;

	if (sim_now() < call->process->loaded) {
		answer_at_once(call, 503, "{}");
		return;
	}
	if (!engine->ready) {
		trace(engine->host, "engine %s is ready", engine->revision->path);
		engine->ready = true;
		engine->ready_since = sim_now();
		engine->sound_from = MAX(engine->sound_from, sim_now());
		check_engine_ready(engine);
	}
	answer_at_once(call, 200, engine->host->number % 2 ? HEALTH(900) : HEALTH(4000));
}

static void answer_count(struct http_call *call)
{
	for (size_t i = 0; i < COUNT_OF(ended_requests); i++) {
		if (ended_requests[i].number == call->number) {
			answer_at_once(call, 200, engine_usage_of(&ended_requests[i].work).text);
			return;
		}
	}
	answer_at_once(call, 404, "{}");
}

static kvy_duration draw_piece_time(const struct engine_work *work)
{
	kvy_duration longest = work->piece_time;

	if (!longest)
		longest = (chance_percent(stall_percent) ? 4000 : 100) * MILLISECOND;
	return chance_between(MILLISECOND, longest);
}

/* The pieces count down to 0, and each names the request and the revision. */
static void send_piece(struct http_call *call)
{
	char text[96 + 2 * sizeof(struct engine_usage)];
	bool is_first = !call->status;

	if (is_first) {
		if (*call->grant)
			blocks_use(call->host, call->grant, call->process->engine.revision,
			           call->work.conversation);
		snprintf(call->prefill, sizeof(call->prefill), "%u %u 0", call->work.prompt_tokens,
		         call->work.cached_tokens);
		send_head(call, 200);
	}
	call->pieces_left--;
	snprintf(text, sizeof(text), "%sdata: %lu %s %u\n\n%s",
	         is_first && !call->work.streams ? engine_usage_of(&call->work).text : "", call->id,
	         call->process->engine.revision->path, call->pieces_left,
	         !call->pieces_left && call->work.streams ? engine_usage_of(&call->work).text : "");
	send_text(call, text);
	if (call->pieces_left)
		sim_schedule(&call->step, draw_piece_time(&call->work));
	else
		end(call, NULL);
}

static void prefill_for_decoder(struct http_call *call)
{
	struct engine_work work = call->work;

	if (*call->grant)
		blocks_use(call->host, call->grant, call->process->engine.revision,
		           work.conversation);
	work.pieces = 0;
	work.streams = call->work.streams = false;
	answer_at_once(call, 200, engine_usage_of(&work).text);
}

/* An engine takes what it imports for cached. */
static void await_prefiller(struct http_call *call)
{
	enum split_arrival arrival = blocks_poll_prefiller(
		call->host, call->grant, call->process->engine.revision, call->work.conversation);

	call->awaits_prefiller = arrival == ARRIVAL_PENDING;
	if (arrival == ARRIVAL_WHOLE)
		call->work.cached_tokens = call->work.prompt_tokens;
	tally->splits += arrival == ARRIVAL_WHOLE;
	tally->failed_splits += arrival == ARRIVAL_NONE;
	sim_schedule(&call->step, POLL_PERIOD);
}

static void hold_until(struct http_call *call, kvy_time until)
{
	kvy_time timeout = call->spec.silence ? call->last_byte + call->spec.silence : INT64_MAX;

	if (sim_now() >= timeout)
		end(call, "it was silent for too long");
	else
		sim_schedule(&call->step, (until < timeout ? until : timeout) - sim_now());
}

static void step(void *context)
{
	struct http_call *call = context;
	const struct engine_process *process = call->process;

	if (!process)
		end(call, "the connection was refused or reset");
	else if (suffers(process, ENGINE_FREEZES))
		hold_until(call, process->afflicted_until[ENGINE_FREEZES]);
	else if (!call->is_request && call->number)
		answer_count(call);
	else if (!call->is_request && suffers(process, ENGINE_LABOURS))
		hold_until(call, process->afflicted_until[ENGINE_LABOURS]);
	else if (!call->is_request)
		answer_probe(call);
	else if (!call->status && suffers(process, ENGINE_OVERLOADS))
		answer_at_once(call, chance_percent(50) ? 503 : 429, "{\"error\":{}}");
	else if (call->only_prefills)
		prefill_for_decoder(call);
	else if (call->awaits_prefiller)
		await_prefiller(call);
	else
		send_piece(call);
}

static void read_request(struct http_call *call, const struct http_call_spec *spec)
{
	static const char grant[] = HEADER_GRANT ": ", number[] = HEADER_CALL ": ",
			  user[] = "\"user\":\"";
	const char *at = memmem(spec->body, spec->body_size, user, strlen(user));
	char *rest;

	assert(at);
	call->is_request = true;
	call->id = strtoul(at + strlen(user), &rest, 10);
	call->work.conversation = (unsigned)strtoul(rest, &rest, 10);
	call->work.pieces = call->pieces_left = (unsigned)strtoul(rest, &rest, 10);
	call->work.streams = strtoul(rest, &rest, 10);
	call->work.prompt_tokens = (unsigned)strtoul(rest, &rest, 10);
	call->work.cached_tokens = (unsigned)strtoul(rest, &rest, 10);
	call->work.piece_time = strtol(rest, NULL, 10) * MILLISECOND;
	for (const char *const *header = spec->headers; header && *header; header++) {
		if (strncmp(*header, grant, strlen(grant)) == 0)
			snprintf(call->grant, sizeof(call->grant), "%s", *header + strlen(grant));
		call->only_prefills |= strcmp(*header, HEADER_SPLIT ": " SPLIT_PREFILL) == 0;
		call->awaits_prefiller |= strcmp(*header, HEADER_SPLIT ": " SPLIT_DECODE) == 0;
		if (strncmp(*header, number, strlen(number)) == 0)
			call->number = strtoull(*header + strlen(number), NULL, 10);
	}
}

struct http_call *http_call_start(struct http_client *client, const struct http_call_spec *spec)
{
	struct http_call *call = xmalloc(sizeof(*call));
	struct sim_host *host = client->host;

	*call = (struct http_call){.spec = *spec,
	                           .host = host,
	                           .step = {host, step, .context = call},
	                           .started = sim_now(),
	                           .last_byte = sim_now()};
	assert(spec->unix_socket);
	for (struct sim_engine *engine = engines[host->number]; engine; engine = engine->next)
		if (strcmp(((struct engine_process *)engine)->socket,
		           strrchr(spec->unix_socket, '/')) == 0)
			call->process = (struct engine_process *)engine;
	if (spec->body)
		read_request(call, spec);
	else if (strstr(spec->url, ENGINE_COUNT_PATH))
		call->number = strtoull(strrchr(spec->url, '/') + 1, NULL, 10);
	DL_APPEND(calls[host->number], call);
	if (call->is_request && call->process) {
		call->process->engine.requests++;
		check_request_begun(&call->process->engine, call->only_prefills ? 0 : call->id);
	}
	sim_schedule(&call->step,
	             chance_between(100 * MICROSECOND,
	                            call->is_request ? 60 * MILLISECOND : MILLISECOND));
	return call;
}

const char *http_call_header(struct http_call *call, const char *name)
{
	if (strcasecmp(name, HEADER_PREFILL) == 0)
		return *call->prefill ? call->prefill : NULL;
	return strcasecmp(name, "Transfer-Encoding") == 0 ? "chunked" : NULL;
}

/* No reply here is long enough to fill a stream's window. */
void http_call_pause(UNUSED struct http_call *call, bool paused)
{
	assert(!paused);
}
