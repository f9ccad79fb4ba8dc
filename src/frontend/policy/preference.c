#include "frontend/policy/preference.h"
#include "base/words.h"

#include <stdio.h>

bool preference_parse(struct node_preference *preference, const char *text, struct error *error)
{
	struct words labels = {0};
	bool valid = words_add_labels(&labels, text, error) &&
	             (labels.count <= MAX_PREFERRED_LABELS ||
	              fail(error, "there are more than %d labels", MAX_PREFERRED_LABELS));

	preference->count = valid ? labels.count : 0;
	for (size_t i = 0; i < preference->count; i++)
		snprintf(preference->labels[i], LABEL_SIZE, "%s", labels.items[i]);
	words_finish(&labels);
	return valid;
}

bool preference_matches(const struct node_preference *preference, const struct node *node)
{
	const Kvy__Resources *resources = node->heartbeat->resources;

	for (size_t i = 0; preference && i < preference->count; i++)
		if (!words_contain(resources->labels, resources->n_labels, preference->labels[i]))
			return false;
	return preference && preference->count > 0;
}
