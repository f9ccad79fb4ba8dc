/* What users type or send as text: commands, labels, durations, sizes, and request bodies. */
#include "base/units.h"
#include "base/words.h"
#include "frontend/api/request_body.h"
#include "http/json.h"

#include <assert.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_settings(const char *text)
{
	struct words words = {0};
	struct error error;
	kvy_duration duration;
	uint64_t bytes;

	if (parse_duration(text, &duration) || parse_loose_duration(text, &duration))
		assert(duration >= 0 && *format_duration(duration).text);
	if (parse_size(text, &bytes))
		assert(*format_size(bytes).text);
	if (words_add_command(&words, text, &error))
		assert(words.count > 0);
	words_finish(&words);
	if (words_add_labels(&words, text, &error))
		for (size_t i = 0; i < words.count; i++)
			assert(strchr(words.items[i], '=') == strrchr(words.items[i], '='));
	words_finish(&words);
}

static void read_body(const uint8_t *data, size_t size, const char *type, const char *path)
{
	struct request_body body = {.data = memcpy(xmalloc(size), data, size),
	                            .size = size,
	                            .type = xstrdup(type),
	                            .dialect = dialect_of(path)};
	struct error error;
	size_t length;

	if (!request_body_read(&body, &error) && !body.type) {
		const struct engine_form form = {"ours", "ours", body.chat != NULL,
		                                 body.lacks_stream_options};
		char *salted = request_body_write(&body, &form, &length);
		json_t *json = json_parse_body(salted, length, &error);

		assert(strcmp(json_string_value(json_object_get(json, "cache_salt")), "ours") == 0);
		assert(is_word(json_object_get(json, "model"), "ours"));
		json_decref(json);
		free(salted);
	}
	request_body_finish(&body);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = memcpy(xcalloc(size + 1, 1), data, size);

	read_settings(text);
	read_body(data, size, "application/json", "/v1/chat/completions");
	read_body(data, size, "application/json", "/v1/responses");
	read_body(data, size, "application/json", "/v1/messages");
	read_body(data, size, "multipart/form-data; boundary=x", "/v1/audio/translations");
	free(text);
	return 0;
}
