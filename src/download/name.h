/* A model's name at its source: hf://ORG/REPO[@REV][:QUANT], s3://BUCKET/KEY, or a URL. */
#pragma once

#include "base/error.h"

#include "state.pb-c.h"

#define DEFAULT_HUB "https://huggingface.co"
#define MAX_REMOTE_NAME 8192

/* A part that does not apply is NULL. */
struct remote_name {
	Kvy__Remote__Kind kind;
	char *container; /* the repository, or the bucket */
	char *revision;
	char *choice; /* a quantization, or a file of the repository */
	char *path;   /* the key; or the URL, without its query */
	char *query;  /* may be a secret */
	char *sha256; /* from "#sha256=" */
};

/* Whether it begins with a scheme, known or not, and so is no path. */
bool remote_name_has_scheme(const char *text);
/* The name needs remote_name_finish() either way. An error quotes no query and no password. */
bool remote_name_parse(struct remote_name *name, const char *text, struct error *error);
void remote_name_finish(struct remote_name *name);

bool text_is_hex(const char *text, size_t length);
/* Percent-encoding, of all but unreserved characters and `also`. The caller frees both results. */
char *url_escape(const char *text, const char *also);
char *url_unescape(const char *text);
