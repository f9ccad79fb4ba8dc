/* What a llama-server can compute on, as it says itself. For the main thread. */
#pragma once

#include "engine/options.h"
#include "loop/loop.h"

/* Prints "server PATH BUILD", and a line "cpu NAME" or "gpu NAME" for each device. */
bool devices_print(const struct options *options, struct error *error);
bool devices_include_gpu(struct loop *loop, char *program);
