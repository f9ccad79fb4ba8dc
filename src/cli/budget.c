#include "model/budget.h"
#include "base/units.h"
#include "checkpoint/scan.h"
#include "cli/command.h"

#include <inttypes.h>

struct budget_options {
	const char *size;
};

static const struct flag flags[] = {
	{"size", FLAG_TEXT, offsetof(struct budget_options, size),
         .help = "A size such as 70GiB, in place of paths"},
	{0},
};

static bool measure(const struct invocation *call, uint64_t *bytes, struct error *error)
{
	const struct budget_options *options = call->options;
	const struct checkpoint_paths paths = {(const char *const *)call->operands,
	                                       (size_t)call->operand_count, NULL};

	if (!options->size == !paths.count)
		return fail(error, "give either a checkpoint's paths or --size");
	if (!options->size)
		return checkpoint_measure(&paths, bytes, error);
	return parse_size(options->size, bytes) ||
	       fail(error, "--size: '%s' is not a size like 512MiB or 70GiB, below 16EiB",
	            options->size);
}

static bool run(struct invocation *call, struct error *error)
{
	uint64_t bytes;

	if (!measure(call, &bytes, error))
		return false;
	Kvy__Budget budget = budget_for(bytes, call->settings.model_load_timeout);
	if (call->json) {
		/* jansson's integers are signed, and a size need not fit one. */
		printf("{\"bytes\": %" PRIu64 ", \"budget_ms\": %" PRIu64 ", \"source\": \"%s\"}\n",
		       bytes, budget.ms, budget_source_name(&budget));
		return true;
	}
	char *description = budget_describe(&budget);
	puts(description);
	free(description);
	return true;
}

const struct command command_budget = {
	.name = "budget",
	.operands = "PATH...",
	.max_operands = ANY_NUMBER,
	.summary = "Show the load deadline that a checkpoint gets",
	.example = "kvyard budget --size 70GiB\n"
		   "kvyard budget /models/big /models/adapter.gguf --json",
	.roles = ROLE_BUDGET,
	.flags = flags,
	.options_size = sizeof(struct budget_options),
	.run = run,
};
