/* The nodes that a request would rather use, as X-Kvyard-Prefer names them. */
#pragma once

#include "frontend/state/nodes.h"

#define MAX_PREFERRED_LABELS 4
#define LABEL_SIZE 128

/* Zeroed, it prefers no node. */
struct node_preference {
	char labels[MAX_PREFERRED_LABELS][LABEL_SIZE];
	size_t count;
};

/* Takes a list of KEY=VALUE as typed. It may be empty. */
bool preference_parse(struct node_preference *preference, const char *text, struct error *error);
/* Whether there is a preference, and the node has all of its labels. preference may be NULL. */
bool preference_matches(const struct node_preference *preference, const struct node *node);
