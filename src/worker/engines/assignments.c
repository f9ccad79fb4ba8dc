#include "worker/engines/assignments.h"
#include "base/memory.h"

#include <string.h>

static char **find(const struct words *list, const char *name, size_t length)
{
	for (size_t i = 0; i < list->count; i++)
		if (strncmp(list->items[i], name, length) == 0 && list->items[i][length] == '=')
			return &list->items[i];
	return NULL;
}

void assignments_set(struct words *list, char *assignment)
{
	char **earlier = find(list, assignment, strcspn(assignment, "="));

	if (earlier) {
		free(*earlier);
		*earlier = assignment;
	} else {
		words_add(list, assignment);
	}
}

void assignments_default(struct words *list, const char *name, const char *value)
{
	if (!find(list, name, strlen(name)))
		words_add(list, xformat("%s=%s", name, value));
}
