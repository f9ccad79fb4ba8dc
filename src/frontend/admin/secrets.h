/* The secrets of a model's definition: its url_key, its URL's user and password, its env's values.
 */
#pragma once

#include "base/error.h"

#include <jansson.h>

#define SECRET_HIDDEN "<hidden>"
#define SECRET_NEW "<new>"

/* Puts SECRET_HIDDEN for each secret that stored has too, and SECRET_NEW for the others. */
void secrets_hide(json_t *definition, const json_t *stored);
/* Puts back stored's secret for each SECRET_HIDDEN. stored may be NULL. */
bool secrets_restore(json_t *input, const json_t *stored, struct error *error);
