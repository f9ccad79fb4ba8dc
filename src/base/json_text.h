/* Inline, so that base needs jansson only where its user has it. */
#pragma once

#include <jansson.h>

/* An object's member, or "" where that is absent or no string. */
static inline const char *text_of(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}
