#include "base/digest.h"
#include "base/memory.h"
#include "base/text.h"

#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <openssl/sha.h>

struct digest digest_of(const void *data, size_t size)
{
	struct digest digest;

	if (!SHA256(data, size, digest.bytes))
		abort();
	return digest;
}

bool digest_matches(const struct digest *digest, const void *bytes, size_t size)
{
	return size == DIGEST_SIZE && CRYPTO_memcmp(digest->bytes, bytes, size) == 0;
}

void random_fill(void *bytes, size_t size)
{
	if (RAND_bytes(bytes, (int)size) != 1)
		abort();
}

uint64_t random_u64(void)
{
	uint64_t value;

	random_fill(&value, sizeof(value));
	return value;
}

char *random_secret(const char *prefix)
{
	uint8_t bytes[24];
	char hex[2 * sizeof(bytes) + 1];

	random_fill(bytes, sizeof(bytes));
	text_write_hex(hex, bytes, sizeof(bytes));
	return xformat("%s%s", prefix, hex);
}
