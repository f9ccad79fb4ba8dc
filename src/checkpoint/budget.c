#include "checkpoint/budget.h"
#include "base/memory.h"
#include "base/units.h"

#define BASE_MS ((uint64_t)(5 * MINUTE / MILLISECOND))
#define CAP_MS ((uint64_t)(6 * HOUR / MILLISECOND))
/* About 54 MB/s. Too long only delays a failure; too short fails a healthy load. */
#define MS_PER_GIB 20000U

Kvy__Budget budget_for(uint64_t bytes, kvy_duration override)
{
	Kvy__Budget budget = KVY__BUDGET__INIT;
	uint64_t derived = BASE_MS + bytes / GIB * MS_PER_GIB + bytes % GIB * MS_PER_GIB / GIB;

	budget.bytes = bytes;
	if (override > 0) {
		budget.source = KVY__BUDGET__SOURCE__OVERRIDE;
		budget.ms = (uint64_t)((override - 1) / MILLISECOND + 1);
	} else {
		budget.source = bytes ? KVY__BUDGET__SOURCE__SIZE : KVY__BUDGET__SOURCE__DEFAULT;
		budget.ms = derived < CAP_MS ? derived : CAP_MS;
	}
	return budget;
}

kvy_duration budget_duration(const Kvy__Budget *budget)
{
	return budget->ms > INT64_MAX / MILLISECOND ? INT64_MAX
	                                            : (kvy_duration)budget->ms * MILLISECOND;
}

const char *budget_source_name(const Kvy__Budget *budget)
{
	switch (budget->source) {
	case KVY__BUDGET__SOURCE__SIZE:
		return "size";
	case KVY__BUDGET__SOURCE__OVERRIDE:
		return "override";
	default:
		return "default";
	}
}

char *budget_describe(const Kvy__Budget *budget)
{
	struct phrase length = format_duration(budget_duration(budget));
	struct phrase size = format_size(budget->bytes);

	switch (budget->source) {
	case KVY__BUDGET__SOURCE__SIZE:
		return xformat("%s (5m + 20s/GiB for %s%s)", length.text, size.text,
		               budget->ms == CAP_MS ? ", capped" : "");
	case KVY__BUDGET__SOURCE__OVERRIDE:
		return xformat("%s (set by the override; the checkpoint is %s)", length.text,
		               size.text);
	default:
		return xformat("%s (the default, with no files to measure)", length.text);
	}
}

char *budget_expiry_message(const Kvy__Budget *budget, const char *model, const char *node)
{
	char *description = budget_describe(budget);
	char *message = xformat(
		"model %s did not load on node %s within its budget of %s; to allow "
		"longer, set KVYARD_MODEL_LOAD_TIMEOUT or --model-load-timeout on the frontend",
		model, node, description);

	free(description);
	return message;
}
