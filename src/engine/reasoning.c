#include "engine/reasoning.h"
#include "base/memory.h"

#include <ctype.h>
#include <string.h>
#include <sys/param.h>

#define HARMONY_ANSWER "<|channel|>final<|message|>"
#define MAX_LEADING_SPACE 8

static const struct {
	const char *token, *opening, *closing;
} markers[] = {
	{"<think>", "<think>", "</think>"},
	{"[THINK]", "[THINK]", "[/THINK]"},
	{"<|channel|>", "<|channel|>analysis<|message|>",
         "<|end|><|start|>assistant" HARMONY_ANSWER},
	{"<|channel|>", HARMONY_ANSWER, ""},
};

bool reasoning_opens_with(struct span token)
{
	for (size_t i = 0; i < COUNT_OF(markers); i++)
		if (token.size == strlen(markers[i].token) &&
		    memcmp(token.bytes, markers[i].token, token.size) == 0)
			return true;
	return false;
}

json_t *reasoning_tokens(void)
{
	json_t *texts = json_array();

	for (size_t i = 0; i < COUNT_OF(markers); i++) {
		if (strcmp(markers[i].token, markers[i].opening) != 0)
			continue;
		json_array_append_new(texts, json_string(markers[i].opening));
		json_array_append_new(texts, json_string(markers[i].closing));
	}
	return texts;
}

static bool could_become(const char *text, size_t size, const char *marker)
{
	return size <= strlen(marker) && memcmp(text, marker, size) == 0;
}

static void release(struct reasoning_splitter *splitter, size_t size, struct evbuffer *to)
{
	evbuffer_add(to, splitter->held, size);
	splitter->held_size -= size;
	memmove(splitter->held, splitter->held + size, splitter->held_size);
}

static void look_for_opening(struct reasoning_splitter *splitter, struct delta *delta)
{
	size_t space = 0;

	while (space < MIN(splitter->held_size, MAX_LEADING_SPACE) &&
	       isspace((unsigned char)splitter->held[space]))
		space++;
	size_t size = splitter->held_size - space;
	for (size_t i = 0; i < COUNT_OF(markers); i++) {
		if (!could_become(splitter->held + space, size, markers[i].opening))
			continue;
		if (size == strlen(markers[i].opening)) {
			splitter->closing = markers[i].closing;
			splitter->state = *splitter->closing ? SPLIT_REASONING : SPLIT_GAP;
			splitter->held_size = 0;
		}
		return;
	}
	splitter->state = SPLIT_ANSWER;
	release(splitter, splitter->held_size, delta->content);
}

static void look_for_closing(struct reasoning_splitter *splitter, struct delta *delta)
{
	while (!could_become(splitter->held, splitter->held_size, splitter->closing))
		release(splitter, 1, delta->reasoning);
	if (splitter->held_size == strlen(splitter->closing)) {
		splitter->state = SPLIT_GAP;
		splitter->held_size = 0;
	}
}

void reasoning_split(struct reasoning_splitter *splitter, struct delta *delta, bool last)
{
	if (splitter->state == SPLIT_START && evbuffer_get_length(delta->reasoning) > 0)
		splitter->state = SPLIT_ANSWER; /* the server has done it */
	if (splitter->state == SPLIT_ANSWER && !splitter->held_size)
		return;
	struct evbuffer *text = evbuffer_new();
	char byte;

	evbuffer_add_buffer(text, delta->content);
	while (splitter->state != SPLIT_ANSWER && evbuffer_remove(text, &byte, 1) == 1) {
		splitter->held[splitter->held_size++] = byte;
		if (splitter->state == SPLIT_START)
			look_for_opening(splitter, delta);
		else if (splitter->state == SPLIT_REASONING)
			look_for_closing(splitter, delta);
		else if (isspace((unsigned char)byte))
			splitter->held_size = 0;
		else
			splitter->state = SPLIT_ANSWER;
	}
	if (last || splitter->state == SPLIT_ANSWER)
		release(splitter, splitter->held_size,
		        splitter->state == SPLIT_REASONING ? delta->reasoning : delta->content);
	evbuffer_add_buffer(delta->content, text);
	evbuffer_free(text);
}
