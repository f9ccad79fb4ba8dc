/* Where a worker is: unix:///path, tcp://host:port, or fd://N for an inherited dialer. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

struct address {
	enum {
		ADDRESS_UNIX,
		ADDRESS_TCP,
		ADDRESS_DIALER,
	} kind;
	char place[PATH_MAX]; /* a path or a host */
	char port[6];
	int dialer;
};

/* Forgives the scheme's letter case, white space around the URL, and trailing slashes. */
bool address_parse(const char *url, size_t length, struct address *address);
