/* A list of owned strings. Zeroed, it is empty; otherwise items ends in NULL, as argv does. */
#pragma once

#include "base/error.h"

struct words {
	char **items;
	size_t count;
};

/* Takes over word. */
void words_add(struct words *words, char *word);
void words_finish(struct words *words);

/* Adds the trimmed, non-empty parts between commas. text may be NULL. */
void words_add_list(struct words *words, const char *text);
/* Adds a command's words. Quotes and backslashes work as in a shell; nothing is expanded. */
bool words_add_command(struct words *words, const char *command, struct error *error);
/* Adds a list of KEY=VALUE, in lower case. */
bool words_add_labels(struct words *words, const char *text, struct error *error);

bool words_contain(char *const *items, size_t count, const char *word);
/* For the caller to free. */
char *words_join(char *const *items, size_t count, const char *separator);
