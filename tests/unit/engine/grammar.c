#include "engine/grammar.h"
#include "../mentions.h"
#include "texts.h"

static bool check(const char *text, struct grammar_report *report, struct error *error)
{
	return grammar_check((struct span){text, strlen(text)}, report, error);
}

static void accept(const char *text)
{
	struct error error;

	cr_assert(check(text, &(struct grammar_report){0}, &error), "%.80s %s", text,
	          error.message);
}

static size_t reject(const char *text, const char *cause)
{
	struct grammar_report report;
	struct error error;

	cr_assert_not(check(text, &report, &error), "%.80s", text);
	assert_mentions(error.message, cause);
	return report.offset;
}

/* Frees both. */
static void expect_limit(char *within, char *past, const char *cause)
{
	accept(within);
	reject(past, cause);
	free(within);
	free(past);
}

/* Each rule has the next one as each of its alternatives. */
static char *chain(size_t rules, size_t alternatives)
{
	char *text;
	size_t size;
	FILE *stream = open_memstream(&text, &size);

	fputs("root ::= r1\n", stream);
	for (size_t rule = 1; rule < rules - 1; rule++)
		for (size_t i = 0; i < alternatives; i++)
			i ? fprintf(stream, " | r%zu", rule + 1)
			  : fprintf(stream, "\nr%zu ::= r%zu", rule, rule + 1);
	fprintf(stream, "\nr%zu ::= .\n", rules - 1);
	fclose(stream);
	return text;
}

Test(grammar, accepts_all_of_gbnf)
{
	accept("# JSON, more or less\r\n"
	       "root ::= object\r\n"
	       "value ::= object | array | string | (\"true\" | \"null\") ws # a comment (\n"
	       "object ::=\n"
	       "  \"{\" ws (\n"
	       "    string \":\" ws value (\",\" ws string \":\" ws value)*\n"
	       "  )? \"}\" ws\n"
	       "array ::= \"[\" ws (value (\",\" ws value)*)? \"]\"\n"
	       "string ::= \"\\\"\" ([^\"\\\\\\x7F\\]] | \"\\\\u\" [0-9a-f]{4})* \"\\\"\"\n"
	       "ws ::= | \" \" | \"\\n\" [ \\t]{0,20}\n");
	accept("root ::= <think> !</think>* </think> <[17]> .+ \"é(\"{2,}");
	accept("root ::= \"\"");
}

Test(grammar, says_where_a_text_is_not_gbnf)
{
	cr_assert_eq(reject("%llguidance {}\nstart: /a/", "is not GBNF"), 0);
	cr_assert_eq(reject("root ::= \"a\" other", "does not define"), 13);
	cr_assert_eq(reject("root ::= . \"a\\\"", "lacks a closing \""), 11);
	reject("root ::= \"a\\", "lacks a closing \"");
	reject("root ::= (.", "lacks a closing )");
	reject("root ::= .)", "is not GBNF");
	reject("root ::= *", "repeats nothing");
	reject("root ::= .{x}", "not {M}");
	reject("root ::= .{3,2}", "minimum is above");
	reject("start ::= .", "no rule named root");
	reject(" ", "no rule named root");
}

Test(grammar, refuses_left_recursion_also_behind_what_may_be_empty)
{
	accept("root ::= \"a\" root?");
	reject("root ::= root \"a\" | \"a\"", "left recursion");
	reject("root ::= \"a\"? (\"\" | \"b\") other\nother ::= root", "left recursion");
}

Test(grammar, bounds_nesting_and_chains)
{
	expect_limit(nested("root ::= ", "(", ".", ")", "", GRAMMAR_MAX_NESTING),
	             nested("root ::= ", "(", ".", ")", "", GRAMMAR_MAX_NESTING + 1),
	             "nests deeper than 128");
	expect_limit(chain(GRAMMAR_MAX_CHAIN, 1), chain(GRAMMAR_MAX_CHAIN + 1, 1),
	             "chains more than 1024");
	expect_limit(chain(3, 1), chain(40000, 1), "chains more than 1024");
	expect_limit(nested("root ::= .", "?", "", "", "", 3),
	             nested("root ::= .", "?", "", "", "", 100000), "chains more than 1024");
}

Test(grammar, bounds_what_a_short_text_expands_to)
{
	expect_limit(chain(12, 2), chain(40, 2), "more than 16384 alternatives");
	accept("root ::= [a-z]{0,2000} [a-z]{0,100000}");
	reject("root ::= .{2000}{2000}", "larger than 1048576 bytes");
	reject("root ::= (.?){2000} (.?){2000} (.?){2000} (.?){2000} (.?){2000} (.?){2000}",
	       "alternatives");
}
