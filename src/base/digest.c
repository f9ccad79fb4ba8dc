#include "base/digest.h"
#include "base/memory.h"
#include "base/text.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <pthread.h>

/* SHA256() looks the algorithm up on each call, which takes longer than hashing a key. */
static EVP_MD *sha256;

static void fetch_sha256(void)
{
	sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

struct digest digest_of(const void *data, size_t size)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct digest digest;

	pthread_once(&once, fetch_sha256);
	if (!sha256 || !EVP_Digest(data, size, digest.bytes, NULL, sha256, NULL))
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
