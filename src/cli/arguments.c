#include "cli/arguments.h"

#include "cli/commands.h"

#include <ctype.h>
#include <getopt.h>

constexpr int LONGEST_NAME = 32;

/* The name nearest to a mistyped one, among those within a slip or two. */
typedef struct {
    const char *typed, *nearest;
    size_t distance;
} guess;

static size_t edit_distance(const char *typed, const char *name) {
    const size_t length = strnlen(name, LONGEST_NAME);
    size_t row[LONGEST_NAME + 1];
    for (size_t at = 0; at <= length; at++)
        row[at] = at;
    for (; *typed; typed++) {
        size_t diagonal = row[0]++;
        for (size_t at = 1; at <= length; at++) {
            const size_t replaced = diagonal + (tolower((unsigned char)*typed) != name[at - 1]);
            diagonal = row[at];
            row[at] = QD_MIN(replaced, QD_MIN(row[at], row[at - 1]) + 1);
        }
    }
    return row[length];
}

static void consider(guess *best, const char *spelling, const char *name) {
    const size_t length = strlen(best->typed);
    const bool is_start = length > 2 && strncmp(spelling, best->typed, length) == 0;
    const size_t distance = QD_MIN(edit_distance(best->typed, spelling), is_start ? 2 : SIZE_MAX);
    if (distance <= QD_MIN(length / 2 + is_start, 2) && (!best->nearest || distance < best->distance))
        *best = (guess){best->typed, name, distance};
}

bool qd_in_group(const qd_command *command, const char *group) {
    const size_t length = strlen(group);
    return !length || (strncmp(command->name, group, length) == 0 && command->name[length] == ' ');
}

static const char *last_word(const qd_command *command) {
    const char *space = strchr(command->name, ' ');
    return space ? space + 1 : command->name;
}

static qd_code refuse_command(qd_cli *cli, const char *group, const char *word) {
    guess best = {.typed = word};
    for (const qd_command *command = qd_commands; command->name; command++) {
        const char *first = qd_strndup(cli->arena, command->name, strcspn(command->name, " "));
        if (first && !*group)
            consider(&best, first, first);
        if (qd_in_group(command, group))
            consider(&best, last_word(command), command->name);
    }
    if (best.nearest)
        return qd_misuse(cli, "there is no command \"%.64s\"; did you mean `quantd %s`?", word, best.nearest);
    return qd_misuse(cli, "there is no command \"%.64s\"", word);
}

/* Takes a word that names a command or a group. */
static qd_code take_word(qd_cli *cli, const char *word, const char **group) {
    for (const qd_command *command = qd_commands; command->name; command++) {
        if (**group ? qd_in_group(command, *group) && !strcmp(last_word(command), word)
                    : !strcmp(command->name, word)) {
            cli->command = command;
            cli->operation = command->operation ? qd_operation_named(command->operation) : nullptr;
            return QD_OK;
        }
        if (!**group && *word && qd_in_group(command, word)) {
            *group = word;
            return QD_OK;
        }
    }
    return refuse_command(cli, *group, word);
}

static const qd_flag *flag_at(const qd_command *command, size_t index) {
    for (size_t list = 0; list < QD_MAX_FLAG_LISTS && command->flags[list]; list++)
        for (const qd_flag *flag = command->flags[list]; flag->name; flag++)
            if (index-- == 0)
                return flag;
    return nullptr;
}

static struct option *list_options(const qd_command *command, qd_arena *arena) {
    size_t count = 0;
    while (flag_at(command, count))
        count++;
    struct option *options = QD_NEW(arena, struct option, count + 1);
    for (size_t index = 0; options && index < count; index++) {
        const qd_flag *flag = flag_at(command, index);
        options[index] = (struct option){.name = flag->name, .has_arg = flag->placeholder != nullptr};
    }
    return options;
}

/* getopt_long would take any prefix, so that a new flag could break a script, and --token SECRET would be
 * taken for a file's name. */
static qd_code require_flag(qd_cli *cli, const struct option *options, const char *argument) {
    const char *typed = qd_strndup(cli->arena, argument, strcspn(argument, "="));
    if (!typed)
        return qd_cli_no_room(cli);
    guess best = {.typed = typed + strspn(typed, "-")};
    for (const struct option *option = options; option->name; option++) {
        if (best.typed == typed + 2 && strcmp(option->name, best.typed) == 0)
            return QD_OK;
        consider(&best, option->name, option->name);
    }
    if (best.nearest)
        return qd_misuse(cli, "there is no flag %.64s; did you mean --%s?", typed, best.nearest);
    return qd_misuse(cli, "there is no flag %.64s", typed);
}

static qd_code take_flag(qd_cli *cli, const struct option *options, int count, char **arguments) {
    const char *argument = arguments[optind];
    QD_TRY(require_flag(cli, options, argument));
    int index = 0;
    const int result = getopt_long(count, arguments, "+:", options, &index);
    if (result != 0)
        return qd_misuse(cli, "%.64s %s", argument, result == ':' ? "needs a value" : "takes no value");
    const qd_flag *flag = flag_at(cli->command, (size_t)index);
    if (flag->placeholder && !*optarg && strcmp(flag->name, "shape") != 0)
        return qd_misuse(cli, "--%s is empty; give %s", flag->name, flag->placeholder);
    if (qd_flag_value(cli, flag->name) && !(flag->placeholder && strstr(flag->placeholder, "...")))
        return qd_misuse(cli, "--%s is given twice; keep one", flag->name);
    cli->given[cli->given_count++] = (qd_given){flag, flag->placeholder ? optarg : "true"};
    return QD_OK;
}

static qd_code check_operand_count(qd_cli *cli) {
    const char *usage = cli->command->operands;
    size_t least = 0, most = 0;
    for (const char *at = usage; *at; at++) {
        if (at != usage && at[-1] != ' ')
            continue;
        most++;
        least += !memchr(usage, '[', (size_t)(at - usage) + 1);
    }
    if (cli->operand_count < least)
        return qd_misuse(cli, "%s needs %s", cli->command->name, usage);
    if (cli->operand_count > most && !strstr(usage, "..."))
        return qd_misuse(cli, "\"%.64s\" is one argument too many", cli->operands[most]);
    return QD_OK;
}

static bool asks_for_help(const char *argument) {
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

/* "-" is standard input, and "-3" a zero point. */
static bool is_flag(const char *argument) {
    return argument[0] == '-' && (argument[1] == '-' || isalpha((unsigned char)argument[1]));
}

static qd_code take_rest(qd_cli *cli, int count, char **arguments) {
    const struct option *options = list_options(cli->command, cli->arena);
    cli->operands = QD_NEW(cli->arena, char *, (size_t)count);
    cli->given = QD_NEW(cli->arena, qd_given, (size_t)count);
    if (!options || !cli->operands || !cli->given)
        return qd_cli_no_room(cli);
    for (bool flags_ended = cli->command->takes_settings; optind < count;) {
        if (flags_ended || !is_flag(arguments[optind])) {
            cli->operands[cli->operand_count++] = arguments[optind++];
        } else if (strcmp(arguments[optind], "--") == 0) {
            flags_ended = true;
            optind++;
        } else {
            QD_TRY(take_flag(cli, options, count, arguments));
        }
    }
    return cli->command->takes_settings ? QD_OK : check_operand_count(cli);
}

qd_code qd_parse_arguments(qd_cli *cli, int count, char **arguments, const char **group) {
    *group = "";
    for (int index = 1; index < count && strcmp(arguments[index], "--") != 0; index++)
        cli->wants_help |= asks_for_help(arguments[index]);
    for (; !cli->command && optind < count; optind++) {
        const char *word = arguments[optind];
        if (asks_for_help(word) || strcmp(word, "help") == 0)
            cli->wants_help = true;
        else if (strcmp(word, "--version") == 0)
            QD_TRY(take_word(cli, "version", group));
        else if (is_flag(word))
            return qd_misuse(cli, "flags go after the command");
        else
            QD_TRY(take_word(cli, word, group));
    }
    return cli->command && !cli->wants_help ? take_rest(cli, count, arguments) : QD_OK;
}

const char *qd_flag_value(const qd_cli *cli, const char *name) {
    for (size_t index = 0; index < cli->given_count; index++)
        if (strcmp(cli->given[index].flag->name, name) == 0)
            return cli->given[index].value;
    return nullptr;
}
