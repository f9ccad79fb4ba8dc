/* SKV1, the synthetic payload of demos and fault tests: a header, then the token ids. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define SKV1_MAX_TOKENS 4096
#define SKV1_HEADER_SIZE 10
#define SKV1_MAX_SIZE (SKV1_HEADER_SIZE + 4 * SKV1_MAX_TOKENS)

/* Encodes the caller's own ids. Returns the size, or 0 for a count that SKV1 cannot hold. */
size_t deterministic_recompute(const uint32_t *tokens, size_t count, uint8_t bytes[SKV1_MAX_SIZE]);
/* Returns the count, or 0 when the bytes are malformed. */
size_t skv1_decode(const uint8_t *bytes, size_t size, uint32_t tokens[SKV1_MAX_TOKENS]);
/* Whether the bytes decode to these ids, and also equal their encoding. */
bool skv1_matches(const uint8_t *bytes, size_t size, const uint32_t *tokens, size_t count);
