#pragma once

#include "engine/request.h"

#include <llama.h>

/* For a reply of up to max_tokens, which are all that its penalties count. */
struct llama_sampler *sampler_create(const struct llama_vocab *vocabulary,
                                     const struct sampling *sampling, size_t max_tokens);
