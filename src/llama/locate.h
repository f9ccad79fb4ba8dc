/* Where llama-server and the hook are on this host. Each result is for the caller to free. */
#pragma once

#include "base/error.h"

/* The setting, which may be NULL; else the one on PATH; else the one installed with kvyard. */
char *llama_server_locate(const char *setting, struct error *error);
char *llama_hook_locate(struct error *error);
