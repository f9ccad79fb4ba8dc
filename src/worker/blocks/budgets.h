/* The block service's budgets, beside what the host has. */
#pragma once

#include "base/settings.h"

/* Warns of each that the host cannot honour. The disk tier's directory may be absent. */
void block_budgets_check(const struct settings *settings, const char *directory);
