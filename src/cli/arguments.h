/* From the program's arguments to a command, its flags and its operands. */
#pragma once

#include "cli/cli.h"

/* Leaves `cli->command` null where only a group or nothing is named; `*group` is then that group, or "". */
qd_code qd_parse_arguments(qd_cli *cli, int count, char **arguments, const char **group);

/* Whether the command's name starts with this group. Every command is in "". */
bool qd_in_group(const qd_command *command, const char *group);
