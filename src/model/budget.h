/* The deadline of a load: 5 min + 20 s per GiB, at most 6 h, unless the operator overrides it. */
#pragma once

#include "base/clock.h"

#include "control.pb-c.h"

/* override is 0 for none. */
Kvy__Budget budget_for(uint64_t bytes, kvy_duration override);
/* The same for a model, whose own load timeout counts unless there is an override. */
Kvy__Budget budget_of_model(const Kvy__Model *model, kvy_duration override);
kvy_duration budget_duration(const Kvy__Budget *budget);
const char *
budget_source_name(const Kvy__Budget *budget); /* "size", "override", "model" or "default" */
/* "5m40s (5m + 20s/GiB for 2 GiB)", for the caller to free. */
char *budget_describe(const Kvy__Budget *budget);
/* What to tell the operator when it runs out, for the caller to free. */
char *budget_expiry_message(const Kvy__Budget *budget, const char *model, const char *node);
