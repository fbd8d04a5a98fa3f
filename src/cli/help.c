#include "cli/help.h"

#include "cli/arguments.h"
#include "cli/commands.h"
#include "server/config.h"

constexpr int COMMAND_WIDTH = 16;
constexpr int FLAG_WIDTH = 24;

void qd_describe_group(const char *group, FILE *output) {
    fprintf(output, "Usage: quantd %s%sCOMMAND [ARGUMENT]... [FLAG]...\n\nCommands:\n", group,
            *group ? " " : "");
    const char *example = nullptr;
    for (const qd_command *command = qd_commands; command->name; command++) {
        if (!qd_in_group(command, group))
            continue;
        fprintf(output, "  %-*s %s\n", COMMAND_WIDTH, command->name, command->summary);
        example = example ? example : command->example;
    }
    fprintf(output, "\nExample:\n  %s\n\n`quantd help COMMAND` gives a command's flags.\n", example);
    if (!*group)
        fputs(
            "\nExit status: 0 done, 1 failed, 2 wrong usage, 3 invalid input, 4 not found, 5 conflict,\n"
            "6 daemon unreachable or busy, 7 access denied, 8 check found problems, 9 diff found changes.\n",
            output);
}

static void describe_flags(const qd_flag *flags, FILE *output) {
    for (const qd_flag *flag = flags; flag->name; flag++)
        fprintf(output, "  --%s %-*s %s\n", flag->name, FLAG_WIDTH - (int)strlen(flag->name),
                flag->placeholder ? flag->placeholder : "", flag->help);
}

void qd_describe_command(const qd_command *command, FILE *output) {
    const bool has_flags = command->flags[0] || command->takes_settings;
    fprintf(output, "Usage: quantd %s%s%s%s\n\n%s.\n", command->name, *command->operands ? " " : "",
            command->operands, has_flags ? " [FLAG]..." : "", command->summary);
    if (command->details)
        fprintf(output, "%s\n", command->details);
    if (has_flags)
        fputs("\nFlags:\n", output);
    if (command->takes_settings)
        qd_config_describe(output);
    for (size_t list = 0; list < QD_MAX_FLAG_LISTS && command->flags[list]; list++)
        describe_flags(command->flags[list], output);
    fprintf(output, "\nExample:\n  %s\n", command->example);
}
