#include "base/words.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

#define MAX_LABELS 64
#define MAX_LABEL_PART 63

void words_add(struct words *words, char *word)
{
	words->items = xreallocarray(words->items, words->count + 2, sizeof(*words->items));
	words->items[words->count++] = word;
	words->items[words->count] = NULL;
}

void words_finish(struct words *words)
{
	for (size_t i = 0; i < words->count; i++)
		free(words->items[i]);
	free(words->items);
	*words = (struct words){0};
}

void words_add_list(struct words *words, const char *text)
{
	char *copy = xstrdup(text ? text : "");
	char *rest = copy;

	for (char *part; (part = strsep(&rest, ","));)
		if (*(part = text_trim(part)))
			words_add(words, xstrdup(part));
	free(copy);
}

/* Copies one word and returns what follows it, or NULL for a quote that is never closed. */
static const char *take_word(const char *at, char *word)
{
	char quote = 0;

	for (; *at && (quote || !isspace((unsigned char)*at)); at++) {
		if (*at == quote)
			quote = 0;
		else if (!quote && (*at == '"' || *at == '\''))
			quote = *at;
		else if (*at == '\\' && at[1] &&
		         (!quote || (quote == '"' && strchr("\"\\$`", at[1]))))
			*word++ = *++at;
		else
			*word++ = *at;
	}
	*word = '\0';
	return quote ? NULL : at;
}

static const char *skip_space(const char *at)
{
	while (isspace((unsigned char)*at) || (at[0] == '\\' && (at[1] == '\n' || at[1] == '\r')))
		at++;
	return at;
}

bool words_add_command(struct words *words, const char *command, struct error *error)
{
	static char *const operators[] = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>&1"};
	char *word = xmalloc(strlen(command) + 1);
	bool valid = true;

	for (const char *at = skip_space(command), *end; valid && *at; at = skip_space(end)) {
		end = take_word(at, word);
		if (!end) {
			valid = fail(error, "a quote is never closed");
			break;
		}
		if (*at == *word && words_contain(operators, COUNT_OF(operators), word))
			valid = fail(error,
			             "'%s' needs a shell, and none is used; write sh -c '...'",
			             word);
		words_add(words, xstrdup(word));
	}
	free(word);
	return valid && (words->count > 0 || fail(error, "the command is empty"));
}

static bool is_label_part(const char *text)
{
	size_t length = strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789._/-");

	return length > 0 && length <= MAX_LABEL_PART && !text[length];
}

bool words_add_labels(struct words *words, const char *text, struct error *error)
{
	struct words parts = {0};

	words_add_list(&parts, text);
	bool valid = parts.count <= MAX_LABELS ||
	             fail(error, "there are more than %d labels", MAX_LABELS);
	for (size_t i = 0; i < parts.count && valid; i++) {
		char *value = text_lower(parts.items[i]);
		const char *key = text_trim(strsep(&value, "="));

		if (value && is_label_part(key) && is_label_part(value = text_trim(value)))
			words_add(words, xformat("%s=%s", key, value));
		else
			valid = fail(error,
			             "'%.200s' is not a list like gpu=h100,site=lab-2: keys and "
			             "values have up to %d letters, digits or . _ / -",
			             text, MAX_LABEL_PART);
	}
	words_finish(&parts);
	return valid;
}

bool words_contain(char *const *items, size_t count, const char *word)
{
	for (size_t i = 0; i < count; i++)
		if (strcmp(items[i], word) == 0)
			return true;
	return false;
}

char *words_join(char *const *items, size_t count, const char *separator)
{
	size_t size = 1;

	for (size_t i = 0; i < count; i++)
		size += strlen(items[i]) + strlen(separator);
	char *text = xcalloc(size, 1);
	char *end = text;
	for (size_t i = 0; i < count; i++)
		end = stpcpy(stpcpy(end, i ? separator : ""), items[i]);
	return text;
}
