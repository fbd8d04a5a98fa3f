#include "server/server.h"

#include <string.h>

static int serve(int count, char **arguments) {
    if (count > 0 && strcmp(arguments[0], "--help") == 0) {
        puts("Usage: quantd serve [FLAG]...\n\nRun the daemon. Each flag is also a variable, such as "
             "QUANTD_DATA_DIR.\n");
        qd_config_describe(stdout);
        return 0;
    }
    qd_arena arena = {0};
    qd_config config;
    qd_error error;
    const bool is_usable = qd_config_load(&config, count, arguments, &arena, &error) == QD_OK;
    const int status = !is_usable ? 2 : qd_serve(&config, &error) != QD_OK;
    if (status)
        fprintf(stderr, "quantd: %s\n", error.message);
    qd_arena_close(&arena);
    return status;
}

int main(int count, char **arguments) {
    if (count > 1 && strcmp(arguments[1], "serve") == 0)
        return serve(count - 2, arguments + 2);
    fputs("Usage: quantd serve [FLAG]...\n", stderr);
    return 2;
}
