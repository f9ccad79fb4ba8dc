/* Typed members of a request's body. A null is the same as no member. */
#pragma once

#include "engine/refusal.h"

#include <jansson.h>

json_t *field(const json_t *object, const char *name);
bool is_text(const json_t *value, const char *text);
/* `array` is the JSON of a list. */
bool is_among(const json_t *value, const char *array);

/* Each leaves *out alone when the member is absent. */
bool read_switch(const json_t *object, const char *name, bool *out, struct refusal *refusal);
bool read_number(const json_t *object, const char *name, double min, double max, double *out,
                 struct refusal *refusal);
bool read_integer(const json_t *object, const char *name, int64_t min, int64_t max, int64_t *out,
                  struct refusal *refusal);
