#include "frontend/translate/reply_translator.h"
#include "http/json.h"

#include <inttypes.h>
#include <string.h>

struct reply_translator *reply_translator_create(const struct translation *translation, uint64_t id,
                                                 int64_t created, struct reply_usage usage)
{
	struct reply_translator *reply = xcalloc(1, sizeof(*reply));

	reply->translation = translation;
	reply->id = id;
	reply->created = created;
	reply->usage = usage;
	reply->input = evbuffer_new();
	reply->output = evbuffer_new();
	return reply;
}

void reply_translator_destroy(struct reply_translator *reply)
{
	if (!reply)
		return;
	for (size_t i = 0; i < reply->part_count; i++) {
		evbuffer_free(reply->parts[i].text);
		evbuffer_free(reply->parts[i].unsent);
		json_decref(reply->parts[i].call_id);
		json_decref(reply->parts[i].name);
	}
	json_decref(reply->stop_sequence);
	evbuffer_free(reply->input);
	evbuffer_free(reply->output);
	free(reply->parts);
	free(reply);
}

/* Takes over json. The echo joins the object that ends so many braces before the end; 0 for none.
 */
static void write_json(struct reply_translator *reply, json_t *json, size_t echo_depth,
                       const char *after)
{
	const char *echo = echo_depth ? reply->translation->echo : NULL;
	char *text = json_dump_body(json, JSON_COMPACT);
	size_t place = strlen(text) - echo_depth;

	evbuffer_add(reply->output, text, place);
	if (echo) {
		evbuffer_add(reply->output, ",", 1);
		evbuffer_add(reply->output, echo + 1, strlen(echo) - strlen("{}"));
	}
	evbuffer_add_printf(reply->output, "%s%s", text + place, after);
	free(text);
	json_decref(json);
}

static void write_event(struct reply_translator *reply, json_t *event, size_t echo_depth)
{
	reply->events++;
	evbuffer_add_printf(reply->output, "event: %s\ndata: ", type_name(event));
	write_json(reply, event, echo_depth, "\n\n");
}

void reply_emit(struct reply_translator *reply, json_t *event)
{
	write_event(reply, event, 0);
}

void reply_emit_with_echo(struct reply_translator *reply, json_t *event)
{
	write_event(reply, event, 2);
}

static const char *bytes_of(struct evbuffer *buffer)
{
	return evbuffer_get_length(buffer) ? (const char *)evbuffer_pullup(buffer, -1) : "";
}

/* A buffer holds whole strings of the engine's JSON, so it is valid UTF-8. */
static json_t *string_of(struct evbuffer *buffer)
{
	return json_stringn_nocheck(bytes_of(buffer), evbuffer_get_length(buffer));
}

json_t *reply_part_text(const struct reply_part *part)
{
	return string_of(part->text);
}

static json_t *parse_arguments(const struct reply_part *part)
{
	return json_loadb(bytes_of(part->text), evbuffer_get_length(part->text), JSON_ALLOW_NUL,
	                  NULL);
}

json_t *reply_part_arguments(const struct reply_part *part)
{
	json_t *parsed = parse_arguments(part);

	if (json_is_object(parsed))
		return parsed;
	json_decref(parsed);
	return json_object();
}

static struct reply_part *add_part(struct reply_translator *reply, struct reply_part part)
{
	if (reply->part_count == MAX_REPLY_PARTS) {
		error_format(&reply->error, "the reply has more than %d parts", MAX_REPLY_PARTS);
		return NULL;
	}
	part.index = reply->part_count;
	part.text = evbuffer_new();
	part.unsent = evbuffer_new();
	reply->parts = xreallocarray(reply->parts, reply->part_count + 1, sizeof(part));
	reply->parts[reply->part_count] = part;
	reply->may_advance = true;
	return &reply->parts[reply->part_count++];
}

static bool extend(struct reply_translator *reply, struct reply_part *part, const json_t *text)
{
	size_t size = json_string_length(text);

	reply->text_bytes += size;
	if (reply->text_bytes > MAX_TRANSLATED_REPLY)
		return fail(&reply->error, "the reply is longer than %d MiB",
		            (int)(MAX_TRANSLATED_REPLY / MIB));
	if (size == 0)
		return true;
	evbuffer_add(part->text, json_string_value(text), size);
	if (reply->translation->streams)
		evbuffer_add(part->unsent, json_string_value(text), size);
	return true;
}

static bool add_text(struct reply_translator *reply, struct reply_part wanted, const json_t *text)
{
	struct reply_part *part = reply->part_count ? &reply->parts[reply->part_count - 1] : NULL;

	if (json_string_length(text) == 0)
		return true;
	if (!part || part->kind != wanted.kind)
		part = add_part(reply, wanted);
	return part && extend(reply, part, text);
}

/* Some engines number every call 0, so a new id starts a new call too. */
static struct reply_part *find_call(struct reply_translator *reply, json_int_t index,
                                    const json_t *id)
{
	for (size_t i = reply->part_count; i-- > 0;) {
		struct reply_part *part = &reply->parts[i];

		if (part->kind == PART_CALL && part->call_index == index)
			return json_string_length(id) && !json_equal(id, part->call_id) ? NULL
			                                                                : part;
	}
	return NULL;
}

static bool add_call(struct reply_translator *reply, const json_t *call, size_t position)
{
	const json_t *function = member(call, "function"), *number = member(call, "index");
	json_int_t index = number ? json_integer_value(number) : (json_int_t)position;
	json_t *id = member(call, "id"), *name = member(function, "name");
	json_t *arguments = member(function, "arguments");
	struct reply_part *part = find_call(reply, index, id);

	if (!part) {
		if (json_string_length(name) == 0)
			return fail(&reply->error, "the engine sent a tool call with no name");
		part = add_part(reply, (struct reply_part){PART_CALL, .call_index = index});
		if (!part)
			return false;
		part->name = json_incref(name);
		part->call_id = json_string_length(id) ? json_incref(id)
		                                       : json_sprintf("call_%016" PRIx64 "%zu",
		                                                      reply->id, part->index);
	}
	reply->may_advance |= part->index == reply->closed;
	/* Some engines give the arguments parsed. */
	json_t *text =
		json_is_object(arguments) ? arguments_text(arguments) : json_incref(arguments);
	bool fits = extend(reply, part, text);

	json_decref(text);
	return fits;
}

static void read_usage(struct reply_translator *reply, const json_t *usage)
{
	const json_t *cached = member(member(usage, "prompt_tokens_details"), "cached_tokens");
	struct reply_usage *counts = &reply->usage;

	if (!json_is_integer(member(usage, "prompt_tokens")))
		return;
	reply->has_usage = true;
	counts->prompt = (uint32_t)json_integer_value(member(usage, "prompt_tokens"));
	counts->completion = (uint32_t)json_integer_value(member(usage, "completion_tokens"));
	counts->reasoning = (uint32_t)json_integer_value(
		member(member(usage, "completion_tokens_details"), "reasoning_tokens"));
	if (cached)
		counts->cached = (uint32_t)json_integer_value(cached);
	if (counts->cached > counts->prompt)
		counts->cached = counts->prompt;
}

/* A whole completion, or one chunk of a stream. */
static bool read_completion(struct reply_translator *reply, const json_t *json)
{
	const json_t *choice = json_array_get(member(json, "choices"), 0);
	const json_t *message = member(choice, member(choice, "delta") ? "delta" : "message");
	const json_t *thought = member(message, "reasoning_content");
	const json_t *calls = member(message, "tool_calls"),
		     *finish = member(choice, "finish_reason");
	json_t *stop = member(choice, "stop_reason");

	if (member(json, "error"))
		return fail(&reply->error, "%s", http_error_message(json));
	read_usage(reply, member(json, "usage"));
	reply->is_finished |= finish != NULL;
	reply->is_cut |= is_word(finish, "length");
	if (json_is_string(stop) && !reply->stop_sequence)
		reply->stop_sequence = json_incref(stop);
	if (!add_text(reply, (struct reply_part){.kind = PART_REASONING},
	              thought ? thought : member(message, "reasoning")) ||
	    !add_text(reply, (struct reply_part){.kind = PART_TEXT}, member(message, "content")))
		return false;
	for (size_t i = 0; i < json_array_size(calls); i++)
		if (!add_call(reply, json_array_get(calls, i), i))
			return false;
	return true;
}

/* An engine may go on with a call after it has begun the next. */
static bool is_complete(const struct reply_part *part)
{
	json_t *parsed = part->kind == PART_CALL ? parse_arguments(part) : json_true();
	bool whole = parsed != NULL;

	json_decref(parsed);
	return whole;
}

/* The client's API has one part open at a time, so later ones wait for it. */
static void send_parts(struct reply_translator *reply, bool at_end)
{
	const struct dialect *dialect = reply->translation->dialect;

	if (!reply->translation->streams)
		return;
	if (!reply->has_begun)
		dialect->begin(reply);
	reply->has_begun = true;
	for (; reply->closed < reply->part_count; reply->closed++, reply->is_open = false) {
		const struct reply_part *part = &reply->parts[reply->closed];

		if (!reply->is_open)
			dialect->open_part(reply, part);
		reply->is_open = true;
		if (evbuffer_get_length(part->unsent) > 0)
			dialect->extend_part(reply, part, string_of(part->unsent));
		evbuffer_drain(part->unsent, SIZE_MAX);
		if (!at_end && (part->index + 1 == reply->part_count || !reply->may_advance ||
		                !is_complete(part)))
			break;
		dialect->close_part(reply, part);
	}
	reply->may_advance = false;
}

bool reply_translator_add_whole(struct reply_translator *reply, const void *data, size_t size)
{
	json_t *json = json_loadb(data, size, JSON_ALLOW_NUL, NULL);
	bool valid = json_is_object(json)
	                     ? read_completion(reply, json)
	                     : fail(&reply->error, "the engine's reply is not a chat completion");

	json_decref(json);
	return valid;
}

static bool read_line(struct reply_translator *reply, const char *line, size_t size)
{
	static const char prefix[] = "data:";
	size_t start = strlen(prefix);

	if (size < start || memcmp(line, prefix, start) != 0)
		return true;
	start += start < size && line[start] == ' ';
	if (start == size || line[start] == '[') /* [DONE] */
		return true;
	if (!reply_translator_add_whole(reply, line + start, size - start))
		return false;
	send_parts(reply, false);
	return true;
}

bool reply_translator_add_events(struct reply_translator *reply, const void *data, size_t size)
{
	struct evbuffer_ptr at;
	size_t ending;

	evbuffer_add(reply->input, data, size);
	for (;;) {
		evbuffer_ptr_set(reply->input, &at, reply->scanned, EVBUFFER_PTR_SET);
		at = evbuffer_search_eol(reply->input, &at, &ending, EVBUFFER_EOL_LF);
		if (at.pos < 0)
			break;
		const char *line = (const char *)evbuffer_pullup(reply->input, at.pos + 1);
		if (!read_line(reply, line, (size_t)at.pos))
			return false;
		evbuffer_drain(reply->input, (size_t)at.pos + ending);
		reply->scanned = 0;
	}
	reply->scanned = evbuffer_get_length(reply->input);
	return reply->scanned <= MAX_TRANSLATED_REPLY ||
	       fail(&reply->error, "the engine sent an event of more than %d MiB",
	            (int)(MAX_TRANSLATED_REPLY / MIB));
}

bool reply_translator_end(struct reply_translator *reply)
{
	const struct dialect *dialect = reply->translation->dialect;

	if (!reply_translator_add_events(reply, "\n", 1))
		return false;
	if (dialect->counts_only && !reply->has_usage)
		return fail(&reply->error, "the engine does not report its prompt's tokens");
	if (!dialect->counts_only && !reply->is_finished)
		return fail(&reply->error, "the engine's reply ended with no finish_reason");
	send_parts(reply, true);
	if (reply->translation->streams)
		dialect->end(reply);
	else
		write_json(reply, dialect->whole_reply(reply), 1, "\n");
	return true;
}
