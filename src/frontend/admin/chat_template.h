/* Prepares a chat template for its way to the engine, as one argument that is trimmed. */
#pragma once

#include "base/error.h"

#define MAX_CHAT_TEMPLATE (120 * KIB) /* Linux allows an argument 128 KiB */

/*
 * Takes a name such as chatml, or Jinja as an editor saved it. The result renders the same, and has
 * no white space at either end. For the caller to free; or NULL.
 */
char *chat_template_clean(const char *text, size_t size, struct error *error);
/* As opposed to the name of a template. */
bool chat_template_is_jinja(const char *text);
