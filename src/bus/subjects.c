#include "bus/subjects.h"

#include <stdio.h>
#include <string.h>

#define VERSION "kvy1"

static const struct {
	const char *name;
	unsigned senders;
	unsigned receivers;
	bool broadcast;
} topics[TOPIC_COUNT] = {
	[TOPIC_BEACON] = {"beacon", MEMBER_FRONTEND, MEMBER_FRONTEND | MEMBER_WORKER, true},
	[TOPIC_HEARTBEAT] = {"heartbeat", MEMBER_WORKER, MEMBER_FRONTEND, true},
	[TOPIC_BLOCKS] = {"blocks", MEMBER_WORKER, MEMBER_FRONTEND, true},
	[TOPIC_TO_WORKER] = {"worker", MEMBER_FRONTEND, MEMBER_WORKER, false},
	[TOPIC_TO_FRONTEND] = {"frontend", MEMBER_WORKER, MEMBER_FRONTEND, false},
	[TOPIC_BOUNCE] = {"bounce", 0, MEMBER_FRONTEND, false},
	[TOPIC_RATES] = {"rates", MEMBER_FRONTEND, MEMBER_FRONTEND, true},
};

bool member_name_is_valid(const char *name)
{
	size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-_");

	return length > 0 && length < MEMBER_NAME_SIZE && name[length] == '\0';
}

struct subject subject_for(enum topic topic, const char *receiver, const char *sender)
{
	struct subject subject;

	snprintf(subject.text, sizeof(subject.text), VERSION ".%s.%s.%s", topics[topic].name,
	         topics[topic].broadcast ? "all" : receiver, sender);
	return subject;
}

bool topic_is_sent_by(enum topic topic, enum member_kind kind)
{
	return topics[topic].senders & kind;
}

bool topic_is_heard_by(enum topic topic, enum member_kind kind)
{
	return topics[topic].receivers & kind;
}

bool subject_parse(const char *subject, enum topic *topic, const char **sender)
{
	char name[16];
	int last = 0;

	if (sscanf(subject, VERSION ".%15[^.].%*[^.].%n", name, &last) != 1 || !last)
		return false;
	*sender = subject + last;
	for (*topic = 0; *topic < TOPIC_COUNT; (*topic)++)
		if (strcmp(name, topics[*topic].name) == 0)
			return member_name_is_valid(*sender);
	return false;
}
