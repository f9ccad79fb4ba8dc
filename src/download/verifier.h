/* Hashes a file from its start while the rest is still arriving, as its source hashed it. */
#pragma once

#include "download/remote.h"

#include <openssl/evp.h>

/* Idle when zeroed. */
struct file_verifier {
	const Kvy__RemoteFile *file;
	EVP_MD_CTX *context;
	uint8_t *buffer;
	uint64_t offset;
};

/* A file with no hash, or with one that this host's OpenSSL lacks, matches without being read. */
void verifier_start(struct file_verifier *verifier, const Kvy__RemoteFile *file);
void verifier_finish(struct file_verifier *verifier);
/* Hashes the bytes up to end. Blocks. */
bool verifier_advance(struct file_verifier *verifier, const char *path, uint64_t end,
                      struct error *error);
/* Once, when the offset has reached the file's size. */
bool verifier_matches(struct file_verifier *verifier);
