/* One run of the command line: its command, what was given to it, and how it ends. A command is a function
 * and a row in commands.c. It allocates from the arena and returns an error, which main prints. */
#pragma once

#include "service/operations.h"

typedef enum {
    QD_EXIT_OK,
    QD_EXIT_FAILED,
    QD_EXIT_USAGE,
    QD_EXIT_INVALID,
    QD_EXIT_NOT_FOUND,
    QD_EXIT_CONFLICT,
    QD_EXIT_UNREACHABLE,
    QD_EXIT_DENIED,
    QD_EXIT_PROBLEMS,
    QD_EXIT_DIFFERENT,
} qd_exit;

/* Flags come in lists that end with an empty one. */
typedef struct {
    const char *name;
    const char *placeholder; /* null for a switch. One that ends in "..." may be repeated. */
    const char *field;       /* of the request, which the flag sets; null: the command reads it itself */
    const char *help;
} qd_flag;

constexpr int QD_MAX_FLAG_LISTS = 6;

typedef struct qd_cli qd_cli;
typedef qd_code qd_command_function(qd_cli *cli);

typedef struct {
    const char *name;     /* one word, or a group and a word */
    const char *operands; /* "MODEL [TENSOR]...", which also says how many there may be */
    const char *summary;
    qd_command_function *run;
    const char *operation; /* the RPC method whose request the flags fill */
    const char *fields[3]; /* that the first operands set; a list takes all that are left */
    const qd_flag *flags[QD_MAX_FLAG_LISTS];
    bool takes_settings; /* its arguments are the daemon's settings, and reach it as operands */
    const char *details; /* for --help, or null */
    const char *example;
} qd_command;

typedef struct {
    const qd_flag *flag;
    const char *value; /* "true" for a switch */
} qd_given;

struct qd_cli {
    const qd_command *command;
    const qd_operation *operation;
    char **operands;
    size_t operand_count;
    qd_given *given;
    size_t given_count;
    bool wants_help;
    qd_arena *arena;
    qd_error *error;
    qd_exit status; /* set where the error's code does not tell it, or where there is no error */
};

/* The value of a flag, or null if it was not given. */
const char *qd_flag_value(const qd_cli *cli, const char *name);

/* The request of the command's operation, filled from flags and operands, with the user as its author. */
qd_code qd_make_request(qd_cli *cli, void *request);

/* Sets a field from an argument. A value that it cannot take is wrong usage. */
qd_code qd_set_argument(qd_cli *cli, void *message, const char *field, const char *value);

#define qd_misuse(cli, ...) ((cli)->status = QD_EXIT_USAGE, qd_invalid((cli)->error, __VA_ARGS__))
#define qd_cli_no_room(cli) qd_no_room((cli)->arena, (cli)->error)
