/*
 * In place of the checkpoint cache and of the frontend's files. A revision is a manifest and a few
 * tiny chunks, which the real downloader fetches from the real frontend over NATS.
 */
#pragma once

#include "catalogue.h"

/* Frontends that cannot see the models' files, by host. */
extern bool files_hidden[HOSTS];

size_t checkpoints_in_use(const struct sim_host *host);
