#include "frontend/policy/prefix_hash.h"

#include <ctype.h>
#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_STEPS 32 /* of one length, counted from the start of the text */

static uint64_t head_of(const uint8_t *bytes)
{
	uint64_t head;

	memcpy(&head, bytes, sizeof(head));
	return le64toh(head);
}

static uint64_t extend(struct digest *chain, const char *text, size_t size)
{
	const struct digest pair[] = {*chain, digest_of(text, size)};

	*chain = digest_of(pair, sizeof(pair));
	return head_of(chain->bytes);
}

void prefix_hash_text(struct prefix_hashes *prefixes, const struct digest *seed, const char *text,
                      size_t size)
{
	struct digest chain = *seed;
	size_t end = 0;

	*prefixes = (struct prefix_hashes){.size = size};
	for (size_t step = PREFIX_STEP;
	     size - end >= step && prefixes->count < MAX_PREFIX_HASHES;) {
		prefixes->hashes[prefixes->count] = extend(&chain, text + end, step);
		end += step;
		prefixes->ends[prefixes->count++] = (uint32_t)end;
		if (end == step * MOST_STEPS)
			step *= 2;
	}
	prefixes->whole = extend(&chain, text + end, size - end);
}

/*
 * Anything but text, such as an image, must tell prompts apart but is no measure of their length.
 */
static void write_part(FILE *text, const json_t *part)
{
	const json_t *string = json_is_string(part) ? part : json_object_get(part, "text");
	uint32_t id = htole32((uint32_t)json_integer_value(part));
	const json_t *url = json_object_get(json_object_get(part, "image_url"), "url");

	if (json_is_string(url)) {
		fwrite(digest_of(json_string_value(url), json_string_length(url)).bytes,
		       DIGEST_SIZE, 1, text);
	} else if (json_is_string(string)) {
		fwrite(json_string_value(string), 1, json_string_length(string), text);
	} else if (json_is_integer(part)) {
		fwrite(&id, sizeof(id), 1, text);
	} else if (json_is_object(part)) {
		char *dump = json_dumps(part, JSON_COMPACT);

		fwrite(digest_of(dump, dump ? strlen(dump) : 0).bytes, DIGEST_SIZE, 1, text);
		free(dump);
	}
}

static void write_content(FILE *text, const json_t *content)
{
	write_part(text, content);
	for (size_t i = 0; i < json_array_size(content); i++)
		write_part(text, json_array_get(content, i));
}

/* Clients echo a message with null or [] for what it lacks, which leaves the prompt as it was. */
static void write_structure(FILE *text, const json_t *value)
{
	if (json_array_size(value) || json_object_size(value))
		json_dumpf(value, text, JSON_COMPACT);
}

/* Only what a template shows, so that a tool hashes alike whichever API or client described it. */
static void write_tool(FILE *text, const json_t *tool)
{
	const json_t *function = json_object_get(tool, "function");

	write_part(text, json_object_get(function, "name"));
	write_part(text, json_object_get(function, "description"));
	write_structure(text, function ? json_object_get(function, "parameters") : tool);
}

/* Clients echo arguments with other spacing, which the engine's parsing of them undoes. */
static void write_call(FILE *text, const json_t *call)
{
	const json_t *function = json_object_get(call, "function");
	const json_t *arguments = json_object_get(function, "arguments");
	const char *bytes = json_string_value(arguments);

	write_part(text, json_object_get(call, "id"));
	write_part(text, json_object_get(function, "name"));
	write_structure(text, arguments);
	for (size_t i = 0; i < json_string_length(arguments); i++)
		if (!isspace((unsigned char)bytes[i]))
			fputc_unlocked(bytes[i], text);
}

static void write_message(FILE *text, const json_t *message)
{
	const json_t *role = json_object_get(message, "role");
	const json_t *reasoning = json_object_get(message, "reasoning_content");
	const json_t *calls = json_object_get(message, "tool_calls");

	if (json_is_string(role) && strcmp(json_string_value(role), "developer") == 0)
		fputs("system", text);
	else
		write_part(text, role);
	fputc('\0', text);
	write_part(text, json_object_get(message, "tool_call_id"));
	write_part(text,
	           json_is_string(reasoning) ? reasoning : json_object_get(message, "reasoning"));
	write_content(text, json_object_get(message, "content"));
	for (size_t i = 0; i < json_array_size(calls); i++)
		write_call(text, json_array_get(calls, i));
	fputc('\0', text);
}

/* A template may show its options anywhere in the prompt, so they change every hash. */
static struct digest seed_with_options(const struct digest *seed, const json_t *request)
{
	const json_t *arguments = json_object_get(request, "chat_template_kwargs");
	const json_t *effort = json_object_get(request, "reasoning_effort");
	char *dump = json_object_size(arguments)
	                     ? json_dumps(arguments, JSON_COMPACT | JSON_SORT_KEYS)
	                     : NULL;
	struct digest chain = *seed;

	if (dump)
		extend(&chain, dump, strlen(dump));
	if (json_is_string(effort))
		extend(&chain, json_string_value(effort), json_string_length(effort));
	free(dump);
	return chain;
}

static bool has_media(const json_t *messages)
{
	for (size_t i = 0; i < json_array_size(messages); i++) {
		const json_t *parts = json_object_get(json_array_get(messages, i), "content");

		for (size_t part = 0; part < json_array_size(parts); part++)
			if (json_is_object(json_array_get(parts, part)) &&
			    !json_object_get(json_array_get(parts, part), "text"))
				return true;
	}
	return false;
}

void prefix_hash_request(struct prefix_hashes *prefixes, const struct digest *seed,
                         const json_t *request)
{
	const struct digest start = seed_with_options(seed, request);
	const json_t *tools = json_object_get(request, "tools");
	const json_t *messages = json_object_get(request, "messages");
	const json_t *prompt = messages ? NULL : json_object_get(request, "prompt");
	const json_t *first = json_array_get(prompt, 0);
	char *bytes;
	size_t size;
	FILE *text = open_memstream(&bytes, &size);

	if (!text)
		abort();
	for (size_t i = 0; i < json_array_size(tools); i++)
		write_tool(text, json_array_get(tools, i));
	write_content(text, json_is_array(first) ? first : prompt);
	for (size_t i = 0; i < json_array_size(messages); i++)
		write_message(text, json_array_get(messages, i));
	if (fclose(text) != 0)
		abort();
	prefix_hash_text(prefixes, &start, bytes, size);
	prefixes->is_one_text =
		!has_media(messages) && (json_array_size(prompt) < 2 || json_is_integer(first));
	free(bytes);
}

void prefix_hash_set_model(struct prefix_hashes *prefixes, const uint8_t spec_digest[DIGEST_SIZE])
{
	uint64_t change = prefixes->model ^ head_of(spec_digest);

	for (size_t i = 0; i < prefixes->count; i++)
		prefixes->hashes[i] ^= change;
	prefixes->model ^= change;
}
