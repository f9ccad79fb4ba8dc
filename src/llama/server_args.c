#include "llama/server_args.h"
#include "base/text.h"
#include "base/units.h"
#include "llama/server_flags.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <string.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define SPACES " \t\r\n"
#define VARIABLE_PREFIX "LLAMA_"

/* Not a negative number, nor a value like "- item". */
static bool is_flag(const char *word)
{
	return word[0] == '-' && isalpha((unsigned char)word[word[1] == '-' ? 2 : 1]);
}

static char *copy_of(const char *text, size_t length)
{
	return xformat("%.*s", (int)length, text);
}

static void add_flag(struct words *args, const char *text, size_t length)
{
	char *flag = copy_of(text, length);

	if (flag[1] == '-')
		for (char *at = text_lower(flag); (at = strchr(at, '_'));)
			*at = '-';
	words_add(args, flag);
}

/* Quotes around a whole value were meant for a shell. */
static void add_unquoted(struct words *args, const char *text, size_t length)
{
	bool quoted = length >= 2 && (*text == '\'' || *text == '"') &&
	              memchr(text + 1, *text, length - 1) == text + length - 1;

	words_add(args, quoted ? copy_of(text + 1, length - 2) : copy_of(text, length));
}

static const char *after_word(const char *text)
{
	text += strcspn(text, SPACES);
	return text + strspn(text, SPACES);
}

/* Adds a flag with its value, which is one word before another flag, or else all the rest. */
static const char *take_flag(struct words *args, const char *text)
{
	size_t length = strcspn(text, "=" SPACES);
	const char *value = text[length] == '=' ? text + length + 1 : after_word(text);

	add_flag(args, text, length);
	if (text[length] != '=' && (!*value || is_flag(value)))
		return value;
	/* The one flag that has two values. */
	if (strcmp(args->items[args->count - 1], "--control-vector-layer-range") == 0 &&
	    isdigit((unsigned char)*after_word(value))) {
		words_add(args, copy_of(value, strcspn(value, SPACES)));
		value = after_word(value);
	}
	bool more = is_flag(after_word(value)) && !strchr("'\"{[", *value);
	add_unquoted(args, value, more ? strcspn(value, SPACES) : strlen(value));
	return more ? after_word(value) : "";
}

static void add_item(struct words *args, const char *item)
{
	char *trimmed = text_trimmed_copy(item);
	const char *rest = trimmed;

	while (is_flag(rest))
		rest = take_flag(args, rest);
	if (*rest)
		words_add(args, xstrdup(rest));
	free(trimmed);
}

/* Only llama-server knows which words are values, so each that could be a flag is taken for one. */
static bool check_words(const struct words *args, size_t first, struct error *error)
{
	if (first < args->count && !is_flag(args->items[first]))
		return fail(error,
		            "'%.100s' is not a flag of llama-server; write one like --top-k=40",
		            args->items[first]);
	for (size_t i = first; i < args->count; i++) {
		struct words flag = {0};

		if (!is_flag(args->items[i]))
			continue;
		add_flag(&flag, args->items[i], strlen(args->items[i]));
		bool allowed = server_flag_check(flag.items[0], args->items[i + 1], error);
		words_finish(&flag);
		if (!allowed)
			return false;
	}
	return true;
}

bool server_args_read(struct words *args, const char *const *given, size_t count,
                      struct error *error)
{
	size_t first = args->count;

	if (count > SERVER_ARGS_MAX)
		return fail(error, "there are %zu arguments for llama-server, and the limit is %d",
		            count, SERVER_ARGS_MAX);
	for (size_t i = 0; i < count; i++) {
		if (strlen(given[i]) > SERVER_ARG_MAX_BYTES)
			return fail(error, "argument %zu for llama-server is longer than %s", i + 1,
			            format_size(SERVER_ARG_MAX_BYTES).text);
		add_item(args, given[i]);
	}
	return check_words(args, first, error);
}

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Each word is a name, and its value follows the NUL. They are sorted by name. */
static struct words list_variables(char *const *environment)
{
	struct words variables = {0};

	for (; environment && *environment; environment++) {
		if (strncmp(*environment, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) != 0 ||
		    !strchr(*environment, '='))
			continue;
		char *variable = xstrdup(*environment);

		variable[strcspn(variable, "=")] = '\0';
		words_add(&variables, variable);
	}
	if (variables.items)
		qsort(variables.items, variables.count, sizeof(*variables.items), compare_texts);
	return variables;
}

static char *value_of(char *variable)
{
	return variable + strlen(variable) + 1;
}

bool server_args_check_environment(char *const *environment, struct error *error)
{
	struct words variables = list_variables(environment);
	bool allowed = true;

	for (size_t i = 0; i < variables.count && allowed; i++)
		allowed = server_flag_check(variables.items[i],
		                            text_trim(value_of(variables.items[i])), error);
	words_finish(&variables);
	return allowed || fail_within(error, "in the engine's environment");
}

bool server_args_have(const struct words *args, const char *start)
{
	for (size_t i = 0; i < args->count; i++)
		if (is_flag(args->items[i]) && strncmp(args->items[i], start, strlen(start)) == 0)
			return true;
	return false;
}

static void hash_bytes(EVP_MD_CTX *hash, const void *bytes, size_t size)
{
	if (!EVP_DigestUpdate(hash, bytes, size))
		abort();
}

/* A kind and a size before each part keep two lists of parts from giving the same bytes. */
static void hash_heading(EVP_MD_CTX *hash, char kind, uint64_t size)
{
	char heading[32];

	hash_bytes(hash, heading,
	           snprintf(heading, sizeof(heading), "%c%llu:", kind, (unsigned long long)size));
}

static void hash_word(EVP_MD_CTX *hash, const char *word)
{
	hash_heading(hash, 'w', strlen(word));
	hash_bytes(hash, word, strlen(word));
}

static void hash_file(EVP_MD_CTX *hash, const char *path)
{
	char buffer[64 * KIB];
	struct stat status;

	if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
		return;

	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);

	if (fd < 0)
		return;
	hash_heading(hash, 'f', status.st_size);
	for (ssize_t left = status.st_size, got; left > 0; left -= got) {
		got = TEMP_FAILURE_RETRY(read(fd, buffer, MIN((size_t)left, sizeof(buffer))));
		if (got <= 0)
			break;
		hash_bytes(hash, buffer, got);
	}
	close(fd);
}

/* A value may be a path, or a list like PATH:SCALE,PATH:SCALE. */
static void hash_value(EVP_MD_CTX *hash, const char *value)
{
	char *copy = xstrdup(value);
	char *rest = copy;

	hash_word(hash, value);
	if (strpbrk(value, ",:"))
		hash_file(hash, value);
	for (char *part; (part = strsep(&rest, ",:"));)
		hash_file(hash, part);
	free(copy);
}

struct digest server_args_digest(const struct words *args, char *const *environment)
{
	struct words variables = list_variables(environment);
	EVP_MD_CTX *hash = EVP_MD_CTX_new();
	struct digest digest;
	bool counts = true;

	if (!hash || !EVP_DigestInit_ex(hash, EVP_sha256(), NULL))
		abort();
	for (size_t i = 0; i < args->count; i++) {
		if (is_flag(args->items[i]))
			counts = !server_flag_leaves_kv(args->items[i]);
		if (counts)
			hash_value(hash, args->items[i]);
	}
	for (size_t i = 0; i < variables.count; i++) {
		if (server_flag_leaves_kv(variables.items[i]))
			continue;
		hash_heading(hash, 'v', 0);
		hash_word(hash, variables.items[i]);
		hash_value(hash, value_of(variables.items[i]));
	}
	if (!EVP_DigestFinal_ex(hash, digest.bytes, NULL))
		abort();
	EVP_MD_CTX_free(hash);
	words_finish(&variables);
	return digest;
}
