/* The direct link's frames, as docs/link.md gives them. No I/O and no allocation. */
#pragma once

#include "block/identity.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames are used in place");

#define WIRE __attribute__((packed))

#define LINK_VERSION 1

/* Each side's first bytes. The worker answers with the features that both have. */
struct WIRE hello {
	uint8_t version;
	uint8_t magic[3];
	uint32_t features;
};

#define FEATURE_RING 1U /* all that follows the hellos goes through shared memory */

#define OUR_HELLO ((struct hello){LINK_VERSION, {'K', 'V', 'Y'}, 0})

enum frame_type {
	/* To a worker. */
	FRAME_SCOPE = 1,  /* texts: the API key, then the identity's fields */
	FRAME_PEER = 2,   /* struct peer_proof */
	FRAME_LOOKUP = 3, /* struct link_request, as are all up to FRAME_RESERVE */
	FRAME_GET = 4,
	FRAME_PIN = 5,
	FRAME_INVALIDATE = 6,
	FRAME_SUSPECT = 7,
	FRAME_PUT = 8,
	FRAME_RESERVE = 9,
	FRAME_DATA = 10,    /* struct data_head, with payload after the frame */
	FRAME_COMMIT = 11,  /* struct commit */
	FRAME_RELEASE = 12, /* empty; ends a reservation or pins */
	FRAME_ATTACH = 13,  /* struct attachment */
	/* From a worker. */
	FRAME_OWNER = 64,  /* texts: tenant and domain */
	FRAME_RESULT = 65, /* struct hit, for each leading block that succeeded */
	FRAME_BLOCK = 66,  /* struct block_head, with payload after the frame */
	/* Between the holders of a checkpoint. */
	FRAME_STAGING = 128, /* empty; the greeting of a connection that is for chunks alone */
	FRAME_FETCH = 129,   /* struct chunk_ticket */
	FRAME_CHUNK = 130,   /* struct data_head, with payload after the frame; size 0 for none */
};

struct WIRE frame_header {
	uint32_t checksum; /* CRC32C of the rest of the header and the body */
	uint32_t sequence; /* frames sent before this one in the same direction */
	uint32_t size;     /* of the body */
	uint16_t type;
	uint16_t status; /* of an owner or a result, else 0 */
};

struct WIRE peer_proof {
	uint8_t tenant_id[TENANT_ID_SIZE];
	uint64_t epoch;
	struct digest peer_key;
	struct digest layout;
};

struct WIRE wanted {
	kvy_prefix prefix; /* from a peer, the key */
	uint64_t generation;
	uint32_t size; /* of a put, or the most that a get takes */
};

#define REQUEST_DURABLE 1U
#define REQUEST_HAS_PARENT 2U
#define REQUEST_IN_WINDOW 4U /* payloads lie in the attached window, and not after frames */

struct WIRE link_request {
	uint32_t timeout_ms;
	uint32_t lease_ms;
	uint32_t flags;
	kvy_prefix parent;
	struct wanted blocks[];
};

struct WIRE hit {
	uint64_t generation;
	uint32_t size;
};

struct WIRE block_head {
	struct hit hit;
	uint32_t checksum;
};

struct WIRE data_head {
	uint32_t size;
};

struct WIRE commit {
	uint32_t checksum;
};

struct WIRE chunk_ticket {
	struct digest revision;
	uint64_t chunk;
	uint32_t bearer;     /* the issuer's number for the worker that it is for */
	struct digest proof; /* HMAC-SHA-256 of the rest, under the key of whoever is asked */
};

/* A client's window in device memory. */
struct WIRE attachment {
	uint8_t device[16]; /* the GPU's UUID */
	uint8_t handle[64]; /* a cudaIpcMemHandle_t */
};

/* What a request's block takes up of a window, which they fill in order from its start. */
static inline size_t window_slot(size_t size)
{
	return (size + 255) / 256 * 256;
}

#define SCOPE_TEXTS (1 + IDENTITY_FIELDS)
#define OWNER_TEXTS 2
#define MAX_SCOPE_SIZE ((size_t)SCOPE_TEXTS * (KVY_MAX_FIELD_BYTES + 1))

/* A frame whose body has the shape that its type calls for. */
struct frame {
	enum frame_type type;
	kvy_status status;
	const void *body;
	size_t size;
	size_t count; /* of a request's blocks or a result's hits */
};

bool hello_valid(const struct hello *hello);

/* Whether a frame that starts like this is worth reading to its end. */
bool frame_header_valid(const struct frame_header *header, uint32_t sequence);
/* The body follows the header in memory, and the frame points into it. */
bool frame_decode(const struct frame_header *header, struct frame *frame);
/* Sets the checksum of a header that the body follows. */
void frame_seal(struct frame_header *header);

/* Texts lie end to end, each with its NUL. The size is 0 when one of them is too long. */
size_t texts_size(const char *const *texts, size_t count);
void texts_encode(const char *const *texts, size_t count, char *body);
/* False unless the body is exactly count texts, which then point into it. */
bool texts_decode(const char *body, size_t size, const char **texts, size_t count);
