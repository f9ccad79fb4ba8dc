/* The list of a download's files. No I/O. */
#pragma once

#include "base/error.h"

#include "state.pb-c.h"

#include <stdatomic.h>

#define REMOTE_KEY_LENGTH 32

/* Shared with the thread that resolves or fetches. */
struct remote_progress {
	const atomic_bool *cancel;
	atomic_uint_fast64_t done;   /* bytes that are on disk */
	atomic_uint_fast64_t moved;  /* bytes received or verified; it only rises */
	const char *_Atomic trouble; /* a static text that says why nothing moves; or NULL */
};

/* Names the files' directory. Lists with the same key have the same contents. */
struct remote_key {
	char text[REMOTE_KEY_LENGTH + 1];
};

/* Every part comes from malloc, so that message_free() releases it. */
Kvy__Remote *remote_new(Kvy__Remote__Kind kind);
Kvy__RemoteFile *remote_add_file(Kvy__Remote *remote, const char *name, uint64_t size);
/* Replaces a text field of such a message with a copy of text. */
void remote_set_text(char **field, const char *text);

/* Whether it stays inside a directory, within the limits of a checkpoint's paths. */
bool remote_path_is_plain(const char *path);
/* Whether the files can be written below one directory, and then make a checkpoint. */
bool remote_check(const Kvy__Remote *remote, struct error *error);
/* Of a list that has passed that check. */
uint64_t remote_bytes(const Kvy__Remote *remote);
struct remote_key remote_key(const Kvy__Remote *remote);
