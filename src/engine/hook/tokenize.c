/*
 * Tokenizes a text that has the adapter's marks, so that what a message spells stays text. A long
 * text takes the same way, which spares libllama what it does badly: its time is quadratic in the
 * control tokens, and some pre-tokenizers recurse for each character of a word.
 */
#include "engine/hook/libllama.h"

#include <ctype.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WORD_BYTES 4096
#define VOCABULARY_BPE 2

struct special {
	const char *text;
	size_t size;
	int32_t token;
	unsigned attributes;
};

/* Of the first vocabulary that is seen, which is the model's. Sorted by text. */
static struct {
	const struct llama_vocab *vocabulary;
	struct special *items;
	size_t count;
	size_t longest;
	bool starts[256];
} specials;

struct output {
	int32_t *tokens;
	int32_t capacity, count; /* the count goes on past the capacity */
	char *plain;             /* text that has yet to become tokens */
	size_t plain_size;
};

static int compare_specials(const void *left, const void *right)
{
	const struct special *a = left, *b = right;
	int order = memcmp(a->text, b->text, a->size < b->size ? a->size : b->size);

	return order ? order : (a->size > b->size) - (a->size < b->size);
}

static void list_specials(struct hook_memory *shared, const struct llama_vocab *vocabulary)
{
	int32_t size = llama.vocab_n_tokens(vocabulary);

	specials.items = calloc(size, sizeof(*specials.items));
	if (!specials.items)
		return;
	for (int32_t token = 0; token < size; token++) {
		unsigned attributes = llama.vocab_get_attr(vocabulary, token);
		const char *text = llama.vocab_get_text(vocabulary, token);
		size_t length = strlen(text);

		if (!length || !(attributes & (TOKEN_CONTROL | TOKEN_UNKNOWN | TOKEN_USER_DEFINED)))
			continue;
		specials.items[specials.count++] =
			(struct special){text, length, token, attributes};
		specials.starts[(unsigned char)*text] = true;
		if (length > specials.longest)
			specials.longest = length;
		if ((attributes & TOKEN_CONTROL) && shared->control_count < HOOK_MAX_CONTROLS)
			shared->controls[shared->control_count++] = token;
	}
	qsort(specials.items, specials.count, sizeof(*specials.items), compare_specials);
	specials.vocabulary = vocabulary;
	shared->end_token = llama.vocab_eos(vocabulary);
	shared->attached = true;
}

static bool knows(const struct llama_vocab *vocabulary)
{
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	struct hook_memory *shared = hook_attach();

	if (!shared)
		return false;
	pthread_mutex_lock(&lock);
	if (!specials.vocabulary)
		list_specials(shared, vocabulary);
	bool known = specials.vocabulary == vocabulary;
	pthread_mutex_unlock(&lock);
	return known;
}

/* The longest special token that the text starts with, or NULL. */
static const struct special *special_at(const char *text, size_t size)
{
	struct special key = {text, size < specials.longest ? size : specials.longest, 0, 0};

	for (; specials.starts[(unsigned char)*text] && key.size > 0; key.size--) {
		const struct special *found = bsearch(&key, specials.items, specials.count,
		                                      sizeof(key), compare_specials);

		if (found)
			return found;
	}
	return NULL;
}

static void emit(struct output *output, int32_t token)
{
	if (output->count < output->capacity)
		output->tokens[output->count] = token;
	output->count++;
}

static void flush(struct output *output)
{
	int32_t room = output->count < output->capacity ? output->capacity - output->count : 0;

	if (output->plain_size > 0)
		output->count += abs(llama.tokenize(
			specials.vocabulary, output->plain, (int32_t)output->plain_size,
			room ? output->tokens + output->count : NULL, room, false, false));
	output->plain_size = 0;
}

static bool starts_with(const char *text, const char *end, const char *mark)
{
	return end - text >= TEXT_MARK_SIZE && memcmp(text, mark, TEXT_MARK_SIZE) == 0;
}

static bool is_mark(const char *text, const char *end)
{
	return starts_with(text, end, TEXT_MARK) &&
	       !starts_with(text + TEXT_MARK_SIZE, end, TEXT_LITERAL);
}

/* libllama finds a user-defined token even in plain text, so only a cut inside one stops it. */
static bool spells_user_token(const char *first, size_t first_size, const char *end)
{
	const char *rest = first + first_size + TEXT_MARK_SIZE;
	char joined[256];
	size_t size = sizeof(joined) - first_size;

	if ((size_t)(end - rest) < size)
		size = (size_t)(end - rest);
	memcpy(joined, first, first_size);
	memcpy(joined + first_size, rest, size);
	const struct special *special = special_at(joined, first_size + size);
	return special && (special->attributes & TOKEN_USER_DEFINED);
}

static const char *take_special(struct output *output, const struct special *special,
                                const char *at, const char *end)
{
	while ((special->attributes & TOKEN_STRIPS_LEFT) && output->plain_size > 0 &&
	       isspace((unsigned char)output->plain[output->plain_size - 1]))
		output->plain_size--;
	flush(output);
	emit(output, special->token);
	at += special->size;
	while ((special->attributes & TOKEN_STRIPS_RIGHT) && at < end &&
	       isspace((unsigned char)*at))
		at++;
	return at;
}

static bool begins_word(unsigned char before, unsigned char byte)
{
	return (byte == ' ' && isgraph(before)) || (ispunct(byte) && isalnum(before));
}

static void take_text(struct output *output, const char *text, const char *end, bool parse_special)
{
	bool cuts_words = llama.vocab_type(specials.vocabulary) == VOCABULARY_BPE;
	size_t word = 0;

	for (const char *at = text; at < end;) {
		size_t size = 1;

		while (size < 4 && at + size < end && (at[size] & 0xc0) == 0x80)
			size++;
		bool marked = is_mark(at + size, end);
		const struct special *special =
			parse_special && !marked ? special_at(at, (size_t)(end - at)) : NULL;
		if (special) {
			at = take_special(output, special, at, end);
			continue;
		}
		if (!output->plain_size || begins_word(at[-1], *at))
			word = 0;
		memcpy(output->plain + output->plain_size, at, size);
		output->plain_size += size;
		word += size;
		if ((marked && spells_user_token(at, size, end)) ||
		    (cuts_words && word >= MAX_WORD_BYTES))
			flush(output);
		bool literal = starts_with(at, end, TEXT_MARK) && !is_mark(at, end);
		at += size + (marked || literal ? TEXT_MARK_SIZE : 0);
	}
	flush(output);
}

int32_t llama_tokenize(const struct llama_vocab *vocabulary, const char *text, int32_t size,
                       int32_t *tokens, int32_t capacity, bool add_special, bool parse_special)
{
	bool is_ours = knows(vocabulary) &&
	               (size > MAX_WORD_BYTES || memmem(text, size, TEXT_MARK, TEXT_MARK_SIZE));
	struct output output = {tokens, capacity, .plain = is_ours ? malloc(size) : NULL};

	if (!output.plain)
		return llama.tokenize(vocabulary, text, size, tokens, capacity, add_special,
		                      parse_special);
	/* An empty text shows what the model puts around every text. */
	int32_t frame[4];
	int32_t frame_count = llama.tokenize(vocabulary, "", 0, frame, 4, add_special, false);
	int32_t before =
		frame_count > 1 || (frame_count == 1 && *frame == llama.vocab_bos(vocabulary));

	if (before)
		emit(&output, frame[0]);
	take_text(&output, text, text + size, parse_special);
	for (int32_t i = before; i < frame_count; i++)
		emit(&output, frame[i]);
	free(output.plain);
	return output.count > capacity ? -output.count : output.count;
}
