#include "base/spelling.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#define MAX_WORD 63
#define MAX_EDITS 2
#define MIN_PART 4

static bool same(char a, char b)
{
	return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Letters added, dropped, changed or swapped with the next. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
	uint8_t edits[MAX_WORD + 1][MAX_WORD + 1] = {0};

	for (size_t i = 0; i <= a_length; i++) {
		for (size_t k = 0; k <= b_length; k++) {
			int least = (int)(i + k);

			if (i > 0 && k > 0)
				least = MIN(edits[i - 1][k - 1] + !same(a[i - 1], b[k - 1]),
				            MIN(edits[i - 1][k], edits[i][k - 1]) + 1);
			if (i > 1 && k > 1 && same(a[i - 1], b[k - 2]) && same(a[i - 2], b[k - 1]))
				least = MIN(least, edits[i - 2][k - 2] + 1);
			edits[i][k] = (uint8_t)least;
		}
	}
	return edits[a_length][b_length];
}

void spelling_offer(struct spelling *spelling, const char *word)
{
	size_t typed_length = strlen(spelling->typed);
	size_t length = strlen(word);

	if (typed_length > MAX_WORD || length > MAX_WORD)
		return;
	size_t distance = edit_distance(spelling->typed, typed_length, word, length);
	bool close = distance <= MIN(MAX_EDITS, (length + 1) / 3) ||
	             (typed_length >= MIN_PART && strcasestr(word, spelling->typed));

	if (close && (!spelling->meant || distance < spelling->distance)) {
		spelling->meant = word;
		spelling->distance = distance;
	}
}
