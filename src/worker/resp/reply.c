/* Replies, in RESP2 or RESP3. */
#include "base/text.h"
#include "worker/resp/session.h"

#include <inttypes.h>
#include <string.h>

void reply_bytes(struct resp_session *session, const void *bytes, size_t size)
{
	link_queue_bytes(&session->connection->link, bytes, size);
	session->unsent += size;
}

static void reply_line(struct resp_session *session, const char *type, const char *text)
{
	reply_bytes(session, type, 1);
	reply_bytes(session, text, strlen(text));
	reply_bytes(session, "\r\n", 2);
}

void reply_header(struct resp_session *session, char type, uint64_t number)
{
	char digits[24];

	snprintf(digits, sizeof(digits), "%" PRIu64, number);
	reply_line(session, &type, digits);
}

void reply_string(struct resp_session *session, const char *bytes, size_t size)
{
	reply_header(session, '$', size);
	reply_bytes(session, bytes, size);
	reply_bytes(session, "\r\n", 2);
}

void reply_text(struct resp_session *session, const char *text)
{
	reply_string(session, text, strlen(text));
}

void reply_map(struct resp_session *session, size_t pairs)
{
	reply_header(session, session->resp3 ? '%' : '*', session->resp3 ? pairs : 2 * pairs);
}

void reply_nil(struct resp_session *session)
{
	reply_line(session, session->resp3 ? "_" : "$", session->resp3 ? "" : "-1");
}

void reply_error(struct resp_session *session, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	char *text = xvformat(format, arguments);
	va_end(arguments);
	text_make_printable(text);
	reply_line(session, "-", text);
	free(text);
}

enum flow answer_status(struct resp_session *session, const char *status)
{
	reply_line(session, "+", status);
	return session_done(session);
}

enum flow answer_number(struct resp_session *session, uint64_t number)
{
	reply_header(session, ':', number);
	return session_done(session);
}
