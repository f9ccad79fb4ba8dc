/* GGUF files for tests, in a directory of their own. */
#pragma once

#include "llama/gguf.h"

#define TENSOR_BYTES 128

extern struct error error;

void scratch_enter(void);
void scratch_leave(void);

void write_text(const char *path, const char *text);
/*
 * Each word of the description is KEY=VALUE, or else the name of a tensor. A value is a number or
 * a text, or with commas an array. A key that starts with a dot follows the architecture's name.
 * Of two values for one key, the first is written.
 */
void write_gguf(const char *path, const char *architecture, const char *description);
/* Adds what a small model needs: 2 layers, each with 64 elements of keys and 64 of values. */
void write_model(const char *path, const char *architecture, const char *description);
/* Writes such a model and opens it. It is valid until the next call, or the test's end. */
const struct gguf_model *model_of(const char *architecture, const char *description);

void expect_message(const char *words);
void expect_refusal(const char *path, const char *words);
