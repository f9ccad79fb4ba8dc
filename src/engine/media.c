#include "engine/media.h"
#include "engine/fields.h"
#include "llama/server_args.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <string.h>

static bool starts_with(const uint8_t *bytes, size_t size, const char *magic)
{
	return size >= strlen(magic) && memcmp(bytes, magic, strlen(magic)) == 0;
}

static uint64_t big_endian(const uint8_t *bytes, size_t size)
{
	uint64_t value = 0;

	for (size_t i = 0; i < size; i++)
		value = value << 8 | bytes[i];
	return value;
}

static uint64_t little_endian(const uint8_t *bytes, size_t size)
{
	uint64_t value = 0;

	while (size-- > 0)
		value = value << 8 | bytes[size];
	return value;
}

/* Segments follow one another up to the first start of a frame, which has the size. */
static uint64_t jpeg_pixels(const uint8_t *bytes, size_t size)
{
	for (size_t at = 2; at + 9 <= size;) {
		uint8_t marker = bytes[at + 1];

		if (bytes[at] != 0xff || marker == 0xff)
			at++;
		else if (marker >= 0xc0 && marker <= 0xc2)
			return big_endian(bytes + at + 5, 2) * big_endian(bytes + at + 7, 2);
		else
			at += 2 + big_endian(bytes + at + 2, 2);
	}
	return 0;
}

uint64_t image_pixels(const uint8_t *bytes, size_t size)
{
	if (size >= 24 && starts_with(bytes, size, "\x89PNG") && memcmp(bytes + 12, "IHDR", 4) == 0)
		return big_endian(bytes + 16, 4) * big_endian(bytes + 20, 4);
	if (size >= 10 && starts_with(bytes, size, "GIF8"))
		return little_endian(bytes + 6, 2) * little_endian(bytes + 8, 2);
	if (size >= 26 && starts_with(bytes, size, "BM") && little_endian(bytes + 14, 4) >= 40)
		return little_endian(bytes + 18, 4) *
		       (uint64_t)llabs((int32_t)little_endian(bytes + 22, 4));
	return starts_with(bytes, size, "\xff\xd8") ? jpeg_pixels(bytes, size) : 0;
}

static bool is_sound(const uint8_t *bytes, size_t size)
{
	return size >= 12 &&
	       ((starts_with(bytes, size, "RIFF") && memcmp(bytes + 8, "WAVE", 4) == 0) ||
	        starts_with(bytes, size, "ID3") || starts_with(bytes, size, "fLaC") ||
	        (bytes[0] == 0xff && (bytes[1] & 0xe0) == 0xe0));
}

/*
 * The server hands what it cannot decode to ffmpeg, which would follow a playlist's URLs. So it
 * gets only known formats, and in an encoding that it can read in just one way.
 */
static json_t *recode(const char *base64, bool image, const char *prefix, const char *param,
                      struct refusal *refusal)
{
	size_t length = strlen(base64);
	uint8_t *bytes = xmalloc(length + 4);
	EVP_ENCODE_CTX *decoder = EVP_ENCODE_CTX_new();
	int size = 0, rest = 0;
	json_t *text = NULL;

	EVP_DecodeInit(decoder);
	bool decoded = EVP_DecodeUpdate(decoder, bytes, &size, (const uint8_t *)base64,
	                                (int)length) >= 0 &&
	               EVP_DecodeFinal(decoder, bytes + size, &rest) >= 0;
	EVP_ENCODE_CTX_free(decoder);
	size = decoded ? size + rest : 0;
	uint64_t pixels = image ? image_pixels(bytes, size) : 0;
	if (image ? !pixels : !is_sound(bytes, size)) {
		refusal_format(refusal, INVALID, param, "'%s' must hold %s in base64", param,
		               image ? "a PNG, JPEG, GIF or BMP" : "a WAV, MP3 or FLAC");
	} else if (pixels > IMAGE_MAX_PIXELS) {
		refusal_format(refusal, INVALID, param,
		               "an image in '%s' has %" PRIu64 " pixels; the limit is %" PRIu64,
		               param, pixels, IMAGE_MAX_PIXELS);
	} else {
		char *encoded = xmalloc(length + 8);

		EVP_EncodeBlock((uint8_t *)encoded, bytes, size);
		text = json_sprintf("%s%s", prefix, encoded);
		free(encoded);
	}
	free(bytes);
	return text;
}

static bool may_fetch(const struct options *options, const char *url)
{
	if (strncmp(url, "file://", strlen("file://")) == 0)
		return server_args_have(&options->server_args, "--media-path");
	return options->allow_media_urls && (strncmp(url, "http://", strlen("http://")) == 0 ||
	                                     strncmp(url, "https://", strlen("https://")) == 0);
}

static json_t *read_image(const json_t *part, const struct model *model, const char *param,
                          struct refusal *refusal)
{
	const json_t *image = field(part, "image_url");
	const char *url = json_string_value(json_is_string(image) ? image : field(image, "url"));
	const char *comma = url ? strchr(url, ',') : NULL;
	json_t *checked = NULL;

	if (comma && strncasecmp(url, "data:", strlen("data:")) == 0)
		checked = recode(comma + 1, true, "data:image/png;base64,", param, refusal);
	else if (url && may_fetch(model->options, url))
		checked = json_string(url);
	else
		refusal_format(
			refusal, INVALID, param,
			"send each image of '%s' as a data: URL; the worker fetches others only "
			"for a model that was added with --allow-media-urls",
			param);
	return checked ? json_pack("{s:s,s:{s:o}}", "type", "image_url", "image_url", "url",
	                           checked)
	               : NULL;
}

/* The server goes by the bytes, whichever format is named. */
static json_t *read_sound(const json_t *part, const char *param, struct refusal *refusal)
{
	const char *data = json_string_value(field(field(part, "input_audio"), "data"));
	json_t *checked = recode(data ? data : "", false, "", param, refusal);

	return checked ? json_pack("{s:s,s:{s:o,s:s}}", "type", "input_audio", "input_audio",
	                           "data", checked, "format", "wav")
	               : NULL;
}

json_t *media_read(const json_t *part, const struct model *model, const char *param,
                   struct refusal *refusal)
{
	const json_t *type = field(part, "type");

	if (is_text(type, "image_url") && model->sees)
		return read_image(part, model, param, refusal);
	if (is_text(type, "input_audio") && model->hears)
		return read_sound(part, param, refusal);
	refusal_format(refusal, UNSUPPORTED, param,
	               "this model does not take the '%.40s' in '%s'%s", json_string_value(type),
	               param, model->projector ? "" : "; images need a projector (--mmproj)");
	return NULL;
}
