/* An admin's flags for llama-server: which are allowed, and which can change the KV. */
#pragma once

#include "base/digest.h"
#include "base/words.h"

#define SERVER_ARGS_MAX 64
#define SERVER_ARG_MAX_BYTES (64 * KIB)

/*
 * Adds the flags as llama-server takes them: "--temp=0.5" and "--temp 0.5" become two words, and
 * long flags get dashes for underscores. Refuses, by name, one that kvyard must control.
 */
bool server_args_read(struct words *args, const char *const *given, size_t count,
                      struct error *error);
/* The same refusals, for the LLAMA_* variables of an environment. */
bool server_args_check_environment(char *const *environment, struct error *error);

/* Whether a flag of args starts with this text. */
bool server_args_have(const struct words *args, const char *start);

/*
 * Covers every flag and LLAMA_* variable that is not known to leave the KV alone, with the bytes
 * of the files that they name. Their absence gives the same digest everywhere.
 */
struct digest server_args_digest(const struct words *args, char *const *environment);
