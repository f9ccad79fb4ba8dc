/*
 * Every subject is kvy1.TOPIC.RECEIVER.SENDER. Subscriptions and NATS permissions both come from
 * the table behind this header, so the last token is a sender's proven name.
 */
#pragma once

#include <stdbool.h>

#define MEMBER_NAME_SIZE 64

enum member_kind {
	MEMBER_FRONTEND = 1 << 0,
	MEMBER_WORKER = 1 << 1,
};

enum topic {
	TOPIC_BEACON,
	TOPIC_HEARTBEAT,
	TOPIC_BLOCKS,
	TOPIC_TO_WORKER,
	TOPIC_TO_FRONTEND,
	TOPIC_BOUNCE, /* the server's word that nobody took a frame; the "sender" is that nobody */
	TOPIC_RATES,
	TOPIC_COUNT,
};

struct subject {
	char text[32 + 2 * MEMBER_NAME_SIZE];
};

/* Lower-case letters, digits, '-' and '_': what is safe in a subject, a path and a header. */
bool member_name_is_valid(const char *name);

/* Either name may be "*". A broadcast topic ignores the receiver. */
struct subject subject_for(enum topic topic, const char *receiver, const char *sender);
bool topic_is_sent_by(enum topic topic, enum member_kind kind);
bool topic_is_heard_by(enum topic topic, enum member_kind kind);
/* *sender points into the subject. */
bool subject_parse(const char *subject, enum topic *topic, const char **sender);
