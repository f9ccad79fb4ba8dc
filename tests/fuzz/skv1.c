#include "block/skv1.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	uint32_t tokens[SKV1_MAX_TOKENS];
	size_t count = skv1_decode(data, size, tokens);

	if (count) {
		assert(skv1_matches(data, size, tokens, count));
		assert(!skv1_decode(data, size - 1, tokens));
	}
	return 0;
}
