#include "engine/refusal.h"

#include <stdio.h>
#include <string.h>

void refusal_format(struct refusal *refusal, const char *code, const char *param,
                    const char *format, ...)
{
	va_list arguments;

	refusal->code = code;
	refusal->from_server = false;
	snprintf(refusal->param, sizeof(refusal->param), "%s", param);
	va_start(arguments, format);
	vsnprintf(refusal->error.message, sizeof(refusal->error.message), format, arguments);
	va_end(arguments);
}

unsigned refusal_status(const struct refusal *refusal)
{
	return strcmp(refusal->code, ENGINE_ERROR) == 0 ? 500 : 400;
}
