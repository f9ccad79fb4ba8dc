/* What a file is when it is not a GGUF, and what to do about it. */
#pragma once

#include "base/error.h"

/* start holds the file's first size bytes: all of them, or at least 512. */
void not_gguf_explain_file(const char *path, const char *start, size_t size, struct error *error);
/* For a directory of weights in that format. */
void not_gguf_explain_directory(const char *path, const char *format, struct error *error);
