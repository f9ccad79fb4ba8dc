/*
 * AWS Signature Version 4, for a GET from S3. libcurl has its own, but that of 7.81, as on
 * JetPack 6, signs neither the host's port nor a session's token.
 */
#pragma once

#include "base/words.h"
#include "download/site.h"

#include <time.h>

/* Fills the empty headers with the lines that sign it. The URL's query must be sorted and escaped.
 */
void sigv4_sign(struct words *headers, const struct remote_site *site, const char *url, time_t now);
