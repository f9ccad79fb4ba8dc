/* The command line of llama-server for a model. */
#pragma once

#include "engine/model.h"

#define SERVER_SOCKET "server.sock"

/* `directory` is private, has a short path, and gets the files that the command names. */
bool server_command_build(struct words *argv, const char *program, const struct model *model,
                          const char *directory, struct error *error);
