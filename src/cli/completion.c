/* Shell completion, from the command table. */
#include "cli/command.h"

#include <string.h>

static int word_end(const char *name, int start)
{
	return start + (int)strcspn(name + start, " ");
}

/* Where the next word of the name starts, or 0 after the last. */
static int next_word(const char *name, int start)
{
	return name[word_end(name, start)] ? word_end(name, start) + 1 : 0;
}

static bool is_first_with(const struct command *const *command, int length)
{
	for (const struct command *const *earlier = commands; earlier < command; earlier++)
		if (strncmp((*earlier)->name, (*command)->name, (size_t)length) == 0)
			return false;
	return true;
}

/* Whether no earlier command has the same words, up to and with the one at start. */
static bool introduces_word(const struct command *const *command, int start)
{
	return is_first_with(command, word_end((*command)->name, start) + 1);
}

/* The words that may follow the first `start` bytes of the name. */
static void print_choices(const char *name, int start)
{
	for (const struct command *const *other = commands; *other; other++)
		if (strncmp((*other)->name, name, (size_t)start) == 0 &&
		    introduces_word(other, start))
			printf(" %.*s", word_end((*other)->name, start) - start,
			       (*other)->name + start);
	puts("' ;;");
}

/* The arms of a `case` on the words so far, each of which sets what may follow. */
static void print_cases(void)
{
	const struct flag *flags[FLAGS_MAX + 1];

	fputs("\t'' | 'help ') choices='help --help --version", stdout);
	print_choices("", 0);
	for (const struct command *const *command = commands; *command; command++) {
		const char *name = (*command)->name;

		for (int start = next_word(name, 0); start; start = next_word(name, start)) {
			if (!is_first_with(command, start))
				continue;
			printf("\t'%.*s') choices='", start, name);
			print_choices(name, start);
		}
		printf("\t'%s '*) flags='", name);
		for (const struct flag **flag = command_flags(*command, flags); *flag; flag++)
			printf(" --%s", (*flag)->name);
		puts("' ;;");
	}
}

static void print_bash(void)
{
	puts("_kvyard() {\n"
	     "\tlocal word=${COMP_WORDS[COMP_CWORD]} before= choices= flags= i\n"
	     "\tfor ((i = 1; i < COMP_CWORD; i++)); do before+=\"${COMP_WORDS[i]} \"; done\n"
	     "\tcase $before in");
	print_cases();
	puts("\tesac\n"
	     "\t[[ $word == -* ]] && choices+=$flags\n"
	     "\tmapfile -t COMPREPLY < <(compgen -W \"$choices\" -- \"$word\")\n"
	     "}\n"
	     "complete -o default -F _kvyard kvyard");
}

static void print_zsh(void)
{
	puts("#compdef kvyard\n"
	     "_kvyard() {\n"
	     "\tlocal before= choices= flags= i\n"
	     "\tfor ((i = 2; i < CURRENT; i++)); do before+=\"$words[i] \"; done\n"
	     "\tcase $before in");
	print_cases();
	puts("\tesac\n"
	     "\t[[ $PREFIX == -* ]] && choices+=$flags\n"
	     "\tcompadd -- ${=choices} || _files\n"
	     "}\n"
	     "if [[ $funcstack[1] == _kvyard ]]; then _kvyard; else compdef _kvyard kvyard; fi");
}

static void print_fish_description(const char *text)
{
	fputs(" -d '", stdout);
	for (; *text; text++)
		printf("%s%c", strchr("'\\", *text) ? "\\" : "", *text);
	puts("'");
}

static void print_fish_words(const struct command *const *command)
{
	const char *name = (*command)->name;
	int start = 0;

	do {
		if (introduces_word(command, start)) {
			printf("complete -c kvyard -f -n \"__kvyard_after '%.*s '\" -a %.*s",
			       start ? start - 1 : 0, name, word_end(name, start) - start,
			       name + start);
			if (next_word(name, start))
				putchar('\n');
			else
				print_fish_description((*command)->summary);
		}
	} while ((start = next_word(name, start)));
}

static void print_fish(void)
{
	const struct flag *flags[FLAGS_MAX + 1];

	puts("function __kvyard_after\n"
	     "\tset -l words (commandline -opc)\n"
	     "\tstring match -q -- $argv[1] \"$words[2..] \"\n"
	     "end");
	for (const struct command *const *each = commands; *each; each++) {
		const struct command *command = *each;

		print_fish_words(each);
		for (const struct flag **flag = command_flags(command, flags); *flag; flag++) {
			printf("complete -c kvyard -n \"__kvyard_after '%s *'\" -l %s%s",
			       command->name, (*flag)->name,
			       (*flag)->kind == FLAG_SWITCH ? "" : " -r");
			print_fish_description((*flag)->help);
		}
	}
}

static bool run(struct invocation *call, struct error *error)
{
	const char *shell = call->operands[0];

	if (strcasecmp(shell, "bash") == 0)
		print_bash();
	else if (strcasecmp(shell, "zsh") == 0)
		print_zsh();
	else if (strcasecmp(shell, "fish") == 0)
		print_fish();
	else
		return fail(error, "'%s' is not bash, zsh or fish", shell);
	return true;
}

const struct command command_completion = {
	.name = "completion",
	.operands = "bash|zsh|fish",
	.min_operands = 1,
	.max_operands = 1,
	.summary = "Print the script with which a shell completes commands and options",
	.example = "kvyard completion bash > ~/.local/share/bash-completion/completions/kvyard",
	.run = run,
};
