#pragma once

#include "base/error.h"

/*
 * The GGUF to open for path, which is that file or a directory with one model somewhere below it.
 * Of a split model it is the first shard. For the caller to free.
 */
char *weights_locate(const char *path, struct error *error);
