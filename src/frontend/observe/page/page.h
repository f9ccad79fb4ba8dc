/* The status page, which embed.py makes of the files beside it. */
#pragma once

extern const char page_html[];
extern const char page_policy[]; /* its Content-Security-Policy */
