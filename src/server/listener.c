#include "server/listener.h"

#include <errno.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

static qd_code bind_and_listen(qd_listener *listener, const struct sockaddr *address, socklen_t size,
                               qd_error *error) {
    const int yes = 1;
    listener->socket = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (listener->socket < 0)
        return qd_fail(error, QD_UNAVAILABLE, "%s", strerror(errno));
    setsockopt(listener->socket, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes);
    /* bind() gives a Unix socket's file this mode, so it is private from the start. */
    if (address->sa_family == AF_UNIX)
        fchmod(listener->socket, S_IRUSR | S_IWUSR);
    if (bind(listener->socket, address, size) == 0 && listen(listener->socket, SOMAXCONN) == 0)
        return QD_OK;
    qd_error_set(error, QD_UNAVAILABLE, "%s", strerror(errno));
    close(listener->socket);
    return QD_UNAVAILABLE;
}

/* Whether this is the socket file of a daemon that was killed. */
static bool is_stale(const struct sockaddr_un *address) {
    struct stat file;
    if (lstat(address->sun_path, &file) != 0 || !S_ISSOCK(file.st_mode))
        return false;
    const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (probe < 0)
        return false;
    const bool refused =
        connect(probe, (const struct sockaddr *)address, sizeof *address) && errno == ECONNREFUSED;
    close(probe);
    return refused;
}

static qd_code open_unix(qd_listener *listener, const char *path, qd_error *error) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (!*path || strlen(path) >= sizeof address.sun_path)
        return qd_invalid(error, "the path must have 1 to %zu bytes", sizeof address.sun_path - 1);
    memcpy(address.sun_path, path, strlen(path) + 1);
    if (is_stale(&address))
        unlink(path);
    listener->path = path;
    return bind_and_listen(listener, (struct sockaddr *)&address, sizeof address, error);
}

static qd_code open_tcp(qd_listener *listener, const char *address, qd_error *error) {
    const char *colon = strrchr(address, ':');
    char *end = NULL;
    const long port = colon ? strtol(colon + 1, &end, 10) : 0;
    if (colon == address || port < 1 || port > UINT16_MAX || *end)
        return qd_invalid(error, "write HOST:PORT, such as 127.0.0.1:7420, or unix:PATH");
    const int brackets = address[0] == '[' && colon[-1] == ']';
    char host[NI_MAXHOST];
    snprintf(host, sizeof host, "%.*s", (int)(colon - address) - 2 * brackets, address + brackets);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *found;
    const int status = getaddrinfo(host, colon + 1, &hints, &found);
    if (status != 0)
        return qd_invalid(error, "%s", gai_strerror(status));
    const qd_code code = bind_and_listen(listener, found->ai_addr, found->ai_addrlen, error);
    freeaddrinfo(found);
    return code;
}

qd_code qd_listener_open(qd_listener *listener, const char *address, qd_error *error) {
    *listener = (qd_listener){0};
    const bool is_unix = strncmp(address, "unix:", 5) == 0;
    QD_TRY_IN(is_unix ? open_unix(listener, address + 5, error) : open_tcp(listener, address, error), error,
              "cannot listen on %s", address);
    return QD_OK;
}

void qd_listener_close(qd_listener *listener) {
    if (listener->path)
        unlink(listener->path);
    close(listener->socket);
}
