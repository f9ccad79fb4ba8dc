/* Preloaded behind the hook, it makes libllama restore a wrong state (-DCORRUPT), or crash. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef size_t set_state(void *context, const uint8_t *state, size_t size, int32_t sequence,
                         uint32_t flags);
set_state llama_state_seq_set_data_ext;

size_t llama_state_seq_set_data_ext(void *context, const uint8_t *state, size_t size,
                                    int32_t sequence, uint32_t flags)
{
	set_state *real = (set_state *)dlsym(RTLD_NEXT, "llama_state_seq_set_data_ext");
	uint8_t *copy = malloc(size);

#ifdef CRASH
	abort();
#endif
	/* The end is the last layer's values, so the state stays well-formed. */
	memcpy(copy, state, size);
	memset(copy + size - size / 16, 0, size / 16);
	size = real(context, copy, size, sequence, flags);
	free(copy);
	return size;
}
