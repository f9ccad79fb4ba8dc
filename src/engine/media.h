/* Which images and sounds of a request may reach llama-server. No I/O. */
#pragma once

#include "engine/model.h"
#include "engine/refusal.h"

#define REQUEST_MAX_MEDIA 64
#define IMAGE_MAX_PIXELS ((uint64_t)64 << 20)

/* A content part that is not text, as the server is to get it; or NULL with a refusal. */
json_t *media_read(const json_t *part, const struct model *model, const char *param,
                   struct refusal *refusal);

/* Of a PNG, JPEG, GIF or BMP; 0 for anything else. */
uint64_t image_pixels(const uint8_t *bytes, size_t size);
