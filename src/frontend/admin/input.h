/* Fields of an admin call. Each leaves the value alone when the field is absent. */
#pragma once

#include "base/error.h"

#include <jansson.h>

/* Whether the text may name a model or a tenant. */
bool input_is_name(const char *text);
bool input_text(const json_t *input, const char *field, const char **value, struct error *error);
bool input_count(const json_t *input, const char *field, uint64_t max, uint64_t *value,
                 struct error *error);
bool input_u32(const json_t *input, const char *field, uint32_t max, uint32_t *value,
               struct error *error);
/* Sets *list to NULL when the field is absent. */
bool input_list(const json_t *input, const char *field, size_t max, json_t **list,
                struct error *error);
