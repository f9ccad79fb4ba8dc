/* What the commands that call the admin API share. */
#pragma once

#include "base/json_text.h"
#include "cli/command.h"

/* The call of admin_run() alone: its result, or NULL. show, for progress, may be NULL. */
json_t *admin_ask(const struct invocation *call, const char *path, json_t *input,
                  void (*show)(void *context, const json_t *progress), struct error *error);
/*
 * Posts input, which it frees, to /admin/v1/PATH, or gets for NULL. Progress goes to stderr; the
 * result to stdout, as JSON or through print. With no print, the progress is the output: log lines.
 */
bool admin_run(const struct invocation *call, const char *path, json_t *input,
               void (*print)(json_t *result), struct error *error);
/* The same with {"name": the first operand}. */
bool admin_run_named(const struct invocation *call, const char *path, void (*print)(json_t *result),
                     struct error *error);

#define ADMIN_WITH_NAME                                                                            \
	.operands = "NAME", .min_operands = 1, .max_operands = 1, .roles = ROLE_ADMIN

/* No flag can have this value, so it shows which were not given. */
#define UNSET UINT64_MAX

/* Sets a member unless value is UNSET. */
void put_count(json_t *object, const char *key, uint64_t value);
/* Sets a member unless text is NULL. False for text that is not UTF-8. */
bool put_text(json_t *object, const char *key, const char *text, struct error *error);
/* The same for a repeatable flag: as one text with commas, or as an array. */
bool put_joined(json_t *object, const char *key, const struct flag_list *list, struct error *error);
bool put_list(json_t *object, const char *key, const char *flag, const struct flag_list *list,
              struct error *error);
/* {"name": the first operand}, or NULL. */
json_t *named_input(const struct invocation *call, struct error *error);

uint64_t count_of(const json_t *object, const char *key);
/* The texts of a list, joined by commas, as a JSON string. */
json_t *list_cell(const json_t *object, const char *key, const char *empty);
/* Frees rows, an array of arrays of strings whose first is the heading. */
void print_table(json_t *rows);
/* Says which workers were not reached, if any. */
void print_unconfirmed(const json_t *result);
/* Says what a NATS deployment that others run must be given, if anything. */
void print_nats_user(const json_t *result);
