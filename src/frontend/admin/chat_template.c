#include "frontend/admin/chat_template.h"
#include "base/text.h"

#include <ctype.h>
#include <string.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define NOTHING "{{ '' }}"

bool chat_template_is_jinja(const char *text)
{
	return strstr(text, "{{") || strstr(text, "{%");
}

static char *copy_with_unix_lines(const char *text)
{
	size_t mark = strlen(BYTE_ORDER_MARK);
	char *copy = xstrdup(text + (strncmp(text, BYTE_ORDER_MARK, mark) == 0 ? mark : 0));
	char *end = copy;

	for (const char *at = copy; *at; at++)
		if (at[0] != '\r' || at[1] != '\n')
			*end++ = *at;
	*end = '\0';
	return copy;
}

/* Chat templates are rendered with lstrip_blocks, which drops the indent of a tag or a comment. */
static const char *skip_dropped_indent(const char *text)
{
	const char *rest = text + strspn(text, " \t");

	return strncmp(rest, "{%", 2) == 0 || strncmp(rest, "{#", 2) == 0 ? rest : text;
}

/* Jinja itself drops one final newline. */
static char *protect_ends(const char *text)
{
	const char *start = skip_dropped_indent(text);
	size_t length = strlen(start);

	length -= start[length - 1] == '\n';
	return xformat("%s%.*s%s", isspace((unsigned char)*start) ? NOTHING : "", (int)length,
	               start, isspace((unsigned char)start[length - 1]) ? NOTHING : "");
}

char *chat_template_clean(const char *text, size_t size, struct error *error)
{
	char *plain = copy_with_unix_lines(text);
	char *clean = NULL;

	if (strlen(text) != size)
		error_format(error, "the chat template has a NUL byte; save it as UTF-8");
	else if (strlen(plain) > MAX_CHAT_TEMPLATE)
		error_format(error, "the chat template is longer than the limit of 120 KiB");
	else
		clean = chat_template_is_jinja(plain) ? protect_ends(plain)
		                                      : text_trimmed_copy(plain);
	free(plain);
	return clean;
}
