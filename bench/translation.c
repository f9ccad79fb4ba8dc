/*
 * The frontend's work on one request body, in milliseconds of CPU time (the median).
 *
 * Usage: bench-translation PATH FILE
 */
#include "base/file.h"
#include "frontend/api/request_body.h"

#include <stdio.h>
#include <string.h>
#include <time.h>

#define RUNS 101

static double cpu_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static int by_value(const void *a, const void *b)
{
	double left = *(const double *)a, right = *(const double *)b;

	return (left > right) - (left < right);
}

/* From the client's bytes to the engine's: parsed, translated, hashed and written. */
static bool handle(const char *path, const char *text, size_t size, struct error *error)
{
	struct request_body body = {memcpy(xmalloc(size), text, size), size,
	                            .dialect = dialect_of(path)};
	bool valid =
		!request_body_read(&body, error) &&
		(body.chat || !body.dialect || fail(error, "%s", body.translation.error.message));

	if (valid)
		free(request_body_write(&body, &(struct engine_form){"m", .translated = body.chat},
		                        &size));
	request_body_finish(&body);
	return valid;
}

int main(int argc, char **argv)
{
	struct error error = {"usage: bench-translation PATH FILE"};
	double times[RUNS];
	size_t size;
	char *text = argc == 3 ? file_read(argv[2], HTTP_MAX_BODY, &size, &error) : NULL;
	bool valid = text != NULL;

	for (size_t i = 0; valid && i < RUNS; i++) {
		double start = cpu_ms();

		valid = handle(argv[1], text, size, &error);
		times[i] = cpu_ms() - start;
	}
	free(text);
	if (!valid) {
		fprintf(stderr, "%s\n", error.message);
		return 1;
	}
	qsort(times, RUNS, sizeof(*times), by_value);
	printf("{\"ms\": %f}\n", times[RUNS / 2]);
	return 0;
}
