#include "engine/crash_report.h"

#include <criterion/criterion.h>

static void expect(const char *line, const char *expected)
{
	char report[128] = "";

	cr_assert_eq(crash_report_read(line, report, sizeof(report)), *expected != '\0', "%s",
	             line);
	cr_assert_str_eq(report, expected);
}

Test(crash_report, names_the_kind_and_the_place)
{
	expect("/build/src/llama-kv-cache.cpp:912: GGML_ASSERT(cells.is_empty(i)) failed",
	       "an assertion failed at llama-kv-cache.cpp:912");
	expect("./src/llama-grammar.cpp:1435: fatal error",
	       "a fatal error at llama-grammar.cpp:1435");
	expect("ggml-cuda.cu:97: CUDA error", "a CUDA error at ggml-cuda.cu:97");
	expect("CUDA error: out of memory", "CUDA ran out of memory");
	expect("terminate called after throwing an instance of 'std::bad_alloc'",
	       "it ran out of memory");
}

Test(crash_report, keeps_none_of_the_text_around_a_phrase)
{
	expect("CUDA error: swordfish", "a CUDA error");
	expect("/swordfish/a.c:1: GGML_ASSERT(swordfish)", "an assertion failed at a.c:1");
	expect("swordfish CUDA error: x", "");
	expect("swordfish: GGML_ASSERT(x)", "");
	expect("a.c:swordfish: GGML_ASSERT(x)", "");
	expect("swordfish.txt:1: GGML_ASSERT(x)", "");
	expect("a.c:4111111111111111: GGML_ASSERT(x)", "");
	expect("  what():  swordfish", "");
	expect(" ", "");
	expect("", "");
}
