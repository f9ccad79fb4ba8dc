/* Runs each seed in a process of its own, so that a crash names its seed and no state is shared. */
#include "base/flags.h"
#include "schedule.h"
#include "tally.h"
#include "trace.h"

#include <inttypes.h>
#include <jansson.h>
#include <stddef.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_CPU_SECONDS 300 /* of one schedule */
#define PROGRESS_SEEDS 1000

struct sim_options {
	uint64_t from, seeds, max_failures;
	const char *trace;
};

#define FIELD(name) offsetof(struct sim_options, name)

static const struct flag flags[] = {
	{"from", FLAG_COUNT, FIELD(from), "The first seed", .fallback = "1"},
	{"seeds", FLAG_COUNT, FIELD(seeds), "How many to run", "1", .min = 1},
	{"max-failures", FLAG_COUNT, FIELD(max_failures), "Stop after so many", "20", .min = 1},
	{"trace", FLAG_TEXT, FIELD(trace), "off, story, or wire for every message too",
         .fallback = "off"},
	{0},
};

struct tally *tally;

static bool read_options(int argc, char **argv, struct sim_options *options, struct error *error)
{
	static const char *const levels[] = {"off", "story", "wire"};
	int first_operand;

	if (!flags_parse(&(struct flag_set){flags, options}, 1, 0, argc, argv, &first_operand,
	                 error))
		return false;
	if (first_operand < argc)
		return fail(error, "'%s' is not a flag", argv[first_operand]);
	for (trace_level = 0; trace_level < COUNT_OF(levels); trace_level++)
		if (strcmp(options->trace, levels[trace_level]) == 0)
			return true;
	return fail(error, "--trace: '%s' is not off, story or wire", options->trace);
}

static bool passes(uint64_t seed)
{
	int status;
	pid_t child = fork();

	if (child == 0) {
		setrlimit(RLIMIT_CPU, &(struct rlimit){MAX_CPU_SECONDS, MAX_CPU_SECONDS + 1});
		schedule_run(seed);
		exit(0);
	}
	if (child < 0 || waitpid(child, &status, 0) < 0) {
		perror("cannot run a schedule");
		exit(2);
	}
	if (WIFSIGNALED(status))
		printf("seed %" PRIu64 " fails [crash]: %s\n", seed, strsignal(WTERMSIG(status)));
	else if (WEXITSTATUS(status) && WEXITSTATUS(status) != EXIT_CHECK_FAILED)
		printf("seed %" PRIu64 " fails [crash]: exit status %d\n", seed,
		       WEXITSTATUS(status));
	return status == 0;
}

static double cpu_seconds(int who)
{
	struct rusage usage;

	getrusage(who, &usage);
	return (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
	       (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) / 1e6;
}

static void report(uint64_t count, uint64_t failures)
{
	double cpu = cpu_seconds(RUSAGE_SELF) + cpu_seconds(RUSAGE_CHILDREN);

	fprintf(stderr,
	        "%" PRIu64 " schedules, %" PRIu64 " failed; %.1f a second of CPU time\n"
	        "%.0f simulated seconds and %" PRIu64 " events a schedule\n"
	        "%" PRIu64 " faults, %" PRIu64 " commands, %" PRIu64 " requests (%" PRIu64
	        " answered), %" PRIu64 " loads, %" PRIu64 " takeovers, %" PRIu64 " replacements\n",
	        count, failures, (double)count / cpu,
	        (double)tally->simulated_ms / 1000 / (double)count, tally->events / count,
	        tally->faults, tally->commands, tally->requests, tally->answered, tally->loads,
	        tally->takeovers, tally->replacements);
	fprintf(stderr, "%" PRIu64 " blocks copied, %" PRIu64 " checked after a handover\n",
	        tally->blocks_copied, tally->blocks_kept);
	fprintf(stderr, "%" PRIu64 " prefills split, %" PRIu64 " more given up\n", tally->splits,
	        tally->failed_splits);
}

int main(int argc, char **argv)
{
	struct sim_options options = {0};
	struct error error;
	uint64_t count = 0, failures = 0;

	/* The product reads settings from there. */
	environ = (char *[]){NULL};
	if (!read_options(argc, argv, &options, &error)) {
		fprintf(stderr, "%s\n", error.message);
		for (const struct flag *flag = flags; flag->name; flag++)
			flag_print_help(flag, stderr);
		return 2;
	}
	tally = mmap(NULL, sizeof(*tally), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
	             0);
	if (tally == MAP_FAILED)
		abort();
	setvbuf(stdout, NULL, _IOLBF, 0);
	json_object_seed(1);
	digest_of("", 0); /* OpenSSL starts once, and not in each schedule */
	do {
		if (count && count % PROGRESS_SEEDS == 0)
			fprintf(stderr, "done up to seed %" PRIu64 "\n", options.from + count - 1);
		failures += !passes(options.from + count++);
	} while (count < options.seeds && failures < options.max_failures);
	report(count, failures);
	return failures > 0;
}
