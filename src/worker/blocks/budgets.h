/* The block service's budgets, beside what the host has. */
#pragma once

#include "base/settings.h"

/* Warns of each that the host cannot honour. directory is that of the disk tier. */
void block_budgets_check(const struct settings *settings, const char *directory);
