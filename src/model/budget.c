#include "model/budget.h"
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

Kvy__Budget budget_of_model(const Kvy__Model *model, kvy_duration override)
{
	Kvy__Budget budget = budget_for(model->spec->bytes, override);

	if (!override && model->policy->load_timeout_ms) {
		budget.source = KVY__BUDGET__SOURCE__MODEL;
		budget.ms = model->policy->load_timeout_ms;
	}
	return budget;
}

kvy_duration budget_duration(const Kvy__Budget *budget)
{
	return duration_of_ms(budget->ms);
}

const char *budget_source_name(const Kvy__Budget *budget)
{
	switch (budget->source) {
	case KVY__BUDGET__SOURCE__SIZE:
		return "size";
	case KVY__BUDGET__SOURCE__OVERRIDE:
		return "override";
	case KVY__BUDGET__SOURCE__MODEL:
		return "model";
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
	case KVY__BUDGET__SOURCE__MODEL:
		return xformat("%s (the model's --load-timeout; the checkpoint is %s)", length.text,
		               size.text);
	default:
		return xformat("%s (the default, with no files to measure)", length.text);
	}
}

char *budget_expiry_message(const Kvy__Budget *budget, const char *model, const char *node)
{
	char *description = budget_describe(budget);
	const char *remedy = "set KVYARD_MODEL_LOAD_TIMEOUT (--model-load-timeout) on the "
			     "frontend, or run `kvyard model set NAME --load-timeout`";

	if (budget->source == KVY__BUDGET__SOURCE__OVERRIDE)
		remedy = "raise KVYARD_MODEL_LOAD_TIMEOUT (--model-load-timeout) on the frontend";
	char *message = xformat(
		"model %s did not load on node %s within its budget of %s; to allow longer, %s",
		model, node, description, remedy);
	free(description);
	return message;
}
