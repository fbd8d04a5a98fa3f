/* The text of --help, made from the table of commands. */
#pragma once

#include "cli/cli.h"

#include <stdio.h>

/* Lists the commands of a group, or with "" all of them. */
void qd_describe_group(const char *group, FILE *output);

void qd_describe_command(const qd_command *command, FILE *output);
