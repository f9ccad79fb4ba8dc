#include "block/skv1.h"

#include <endian.h>
#include <string.h>

static const uint8_t magic_and_version[] = {'S', 'K', 'V', '1', 1, 0};

static void store_word(uint8_t *at, uint32_t word)
{
	word = htole32(word);
	memcpy(at, &word, sizeof(word));
}

static uint32_t load_word(const uint8_t *at)
{
	uint32_t word;

	memcpy(&word, at, sizeof(word));
	return le32toh(word);
}

size_t deterministic_recompute(const uint32_t *tokens, size_t count, uint8_t bytes[SKV1_MAX_SIZE])
{
	if (count < 1 || count > SKV1_MAX_TOKENS)
		return 0;
	memcpy(bytes, magic_and_version, sizeof(magic_and_version));
	store_word(bytes + sizeof(magic_and_version), (uint32_t)count);
	for (size_t i = 0; i < count; i++)
		store_word(bytes + SKV1_HEADER_SIZE + 4 * i, tokens[i]);
	return SKV1_HEADER_SIZE + 4 * count;
}

size_t skv1_decode(const uint8_t *bytes, size_t size, uint32_t tokens[SKV1_MAX_TOKENS])
{
	if (size < SKV1_HEADER_SIZE ||
	    memcmp(bytes, magic_and_version, sizeof(magic_and_version)) != 0)
		return 0;
	size_t count = load_word(bytes + sizeof(magic_and_version));
	if (count > SKV1_MAX_TOKENS || size != SKV1_HEADER_SIZE + 4 * count)
		return 0;
	for (size_t i = 0; i < count; i++)
		tokens[i] = load_word(bytes + SKV1_HEADER_SIZE + 4 * i);
	return count;
}

bool skv1_matches(const uint8_t *bytes, size_t size, const uint32_t *tokens, size_t count)
{
	uint32_t decoded[SKV1_MAX_TOKENS];
	uint8_t expected[SKV1_MAX_SIZE];

	return count > 0 && skv1_decode(bytes, size, decoded) == count &&
	       memcmp(decoded, tokens, count * sizeof(*tokens)) == 0 &&
	       deterministic_recompute(tokens, count, expected) == size &&
	       memcmp(expected, bytes, size) == 0;
}
