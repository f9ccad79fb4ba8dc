/* SHA-256 and randomness. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DIGEST_SIZE 32

struct digest {
	uint8_t bytes[DIGEST_SIZE];
};

struct digest digest_of(const void *data, size_t size);
/* In constant time; false unless size is DIGEST_SIZE. */
bool digest_matches(const struct digest *digest, const void *bytes, size_t size);

void random_fill(void *bytes, size_t size);
uint64_t random_u64(void);
/* prefix and 192 random bits in hexadecimal, for the caller to free. */
char *random_secret(const char *prefix);
