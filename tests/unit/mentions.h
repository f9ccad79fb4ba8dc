#pragma once

#include <criterion/criterion.h>
#include <string.h>

#define assert_mentions(text, part) cr_assert(strstr(text, part), "'%s' lacks '%s'", text, part)
