/* A hash chain over prefixes of a prompt's text, which stands for its tokens in routing. No I/O. */
#pragma once

#include "base/digest.h"

#include <jansson.h>

/* Bytes. It doubles after 8 KiB, and again at each doubling of the text. */
#define PREFIX_STEP 256
#define MAX_PREFIX_HASHES 224 /* reach the end of the largest body */

struct prefix_hashes {
	uint64_t hashes[MAX_PREFIX_HASHES];
	uint32_t ends[MAX_PREFIX_HASHES]; /* the bytes of text that each covers */
	size_t count;
	size_t size;    /* of the text */
	uint64_t whole; /* a hash of all of it */
	uint64_t model;
	bool is_one_text; /* the request has one prompt, with no image or sound */
};

/* seed is a secret of the prompt's owner, so that no two owners share a hash. */
void prefix_hash_text(struct prefix_hashes *prefixes, const struct digest *seed, const char *text,
                      size_t size);
/* Of a request's `tools` and `messages`, or else its `prompt`. A token id counts as four bytes. */
void prefix_hash_request(struct prefix_hashes *prefixes, const struct digest *seed,
                         const json_t *request);
/* Makes them particular to the model with this digest, in place of any earlier one. */
void prefix_hash_set_model(struct prefix_hashes *prefixes, const uint8_t spec_digest[DIGEST_SIZE]);
