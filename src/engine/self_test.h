/* What a model is put through before it serves. Both block, and leave the slots empty. */
#pragma once

#include "engine/model.h"

/* In log-probability. Restored cells may lie in another order, and so are summed in another. */
#define SELF_TEST_TOLERANCE 0.05

/*
 * Proves that this llama-server, with the hook, predicts the same from restored state as from its
 * own slot, and measures the hook's layout. The error says why not.
 */
bool self_test(struct model *model, struct hook *hook, struct error *error);
/* Proves that the model decodes, and measures its prefill unless the self-test has. */
bool warm_up(struct model *model, struct error *error);
