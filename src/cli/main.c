#include "cli/arguments.h"
#include "cli/help.h"
#include "cli/print.h"

static qd_exit status_of(qd_code code) {
    switch (code) {
    case QD_INVALID_ARGUMENT:
    case QD_UNKNOWN_MEDIA:
    case QD_TOO_LARGE:
        return QD_EXIT_INVALID;
    case QD_NOT_FOUND:
        return QD_EXIT_NOT_FOUND;
    case QD_ABORTED:
    case QD_FAILED_PRECONDITION:
        return QD_EXIT_CONFLICT;
    default:
        return QD_EXIT_FAILED;
    }
}

/* A database's URL that was given in the wrong place is quoted like any other argument, with its password. */
static void hide_urls(char *message) {
    for (char *at = message; (at = strstr(at, "://")); at += 3) {
        const size_t before = (size_t)(at - message), length = strcspn(at, " \"");
        const bool is_database = (before >= 8 && strncmp(at - 8, "postgres", 8) == 0) ||
                                 (before >= 10 && strncmp(at - 10, "postgresql", 10) == 0);
        if (is_database)
            memmove(at + 3, at + length, strlen(at + length) + 1);
    }
}

static void report(qd_cli *cli, const char *group) {
    if (cli->status == QD_EXIT_OK)
        cli->status = status_of(cli->error->code);
    hide_urls(cli->error->message);
    fputs("quantd: ", stderr);
    qd_print_lines(stderr, cli->error->message);
    if (cli->error->details)
        qd_print_lines(stderr, cli->error->details);
    const char *topic = cli->command ? cli->command->name : group;
    if (cli->status == QD_EXIT_USAGE)
        fprintf(stderr, "See `quantd %s%s--help`.\n", topic, *topic ? " " : "");
}

static qd_code run(qd_cli *cli, const char *group) {
    if (!cli->command) {
        qd_describe_group(group, cli->wants_help ? stdout : stderr);
        cli->status = cli->wants_help ? QD_EXIT_OK : QD_EXIT_USAGE;
    } else if (cli->wants_help) {
        qd_describe_command(cli->command, stdout);
    } else {
        QD_TRY(cli->command->run(cli));
    }
    if (fflush(stdout) == 0 && !ferror(stdout))
        return QD_OK;
    cli->status = QD_EXIT_FAILED;
    return qd_fail(cli->error, QD_INTERNAL, "cannot write to standard output: %m");
}

int main(int count, char **arguments) {
    qd_arena arena = {0};
    qd_error error = {0};
    qd_cli cli = {.arena = &arena, .error = &error};
    const char *group;
    if (qd_parse_arguments(&cli, count, arguments, &group) != QD_OK || run(&cli, group) != QD_OK)
        report(&cli, group);
    qd_arena_close(&arena);
    return (int)cli.status;
}
