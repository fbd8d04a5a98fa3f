#include "cli/endpoint.h"

#include "server/access.h"

#include "cli/client.h"
#include "cli/input.h"
#include "formats/fields.h"

#include <ctype.h>
#include <stdlib.h>

constexpr int CONNECT_SECONDS = 10;
constexpr int DEFAULT_TIMEOUT_SECONDS = 60;
constexpr int MOST_TIMEOUT_SECONDS = 86400;

static const char *flag_or_variable(const qd_cli *cli, const char *flag, const char *variable) {
    const char *value = qd_flag_value(cli, flag);
    value = value ? value : getenv(variable);
    return value && *value ? value : nullptr;
}

static qd_code use_url(qd_cli *cli, CURL *curl, qd_endpoint *endpoint) {
    const char *url = endpoint->name;
    CURLU *parts = curl_url();
    char *host = nullptr;
    const bool is_http = strncmp(url, "http://", 7) == 0 || strncmp(url, "https://", 8) == 0;
    const bool is_valid = is_http && !strpbrk(url, "?#") && parts &&
                          curl_url_set(parts, CURLUPART_URL, url, CURLU_DISALLOW_USER) == CURLUE_OK &&
                          curl_url_get(parts, CURLUPART_HOST, &host, 0) == CURLUE_OK;
    if (is_valid && (qd_is_loopback_host(host) || strcmp(host, "0.0.0.0") == 0))
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_free(host);
    curl_url_cleanup(parts);
    if (!is_valid) /* not repeated here, since it may hold a password */
        return qd_misuse(cli,
                         "the URL must be http://HOST:PORT, https://HOST:PORT or unix:PATH, with no user "
                         "or query");
    const size_t length = strlen(url);
    endpoint->base = qd_strndup(cli->arena, url, length - (url[length - 1] == '/'));
    return endpoint->base ? QD_OK : qd_cli_no_room(cli);
}

/* Errors do not repeat the text, which is a secret. */
static qd_code use_token(qd_cli *cli, CURL *curl, const char *text, size_t size) {
    qd_reader reader = {.arena = cli->arena, .error = cli->error};
    QD_TRY(qd_reader_open_text(&reader, &text, &size));
    const char *end = text + size, *token = text + strspn(text, " \t\r\n"), *after = token;
    while (isgraph((unsigned char)*after))
        after++;
    if (after == token || after + strspn(after, " \t\r\n") != end)
        return qd_invalid(cli->error, "it must hold one token of printable ASCII, and nothing else");
    const char *copy = qd_strndup(cli->arena, token, (size_t)(after - token));
    if (!copy)
        return qd_cli_no_room(cli);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, copy);
    return QD_OK;
}

static qd_code find_token(qd_cli *cli, CURL *curl) {
    const char *path = qd_flag_value(cli, "token-file"), *variable = getenv("QUANTD_TOKEN");
    if (path) {
        qd_buffer text;
        QD_TRY(qd_input_read(cli, path, &text));
        QD_TRY_IN(use_token(cli, curl, text.data, text.size), cli->error, "%s", qd_input_name(path));
    } else if (variable && *variable) {
        QD_TRY_IN(use_token(cli, curl, variable, strlen(variable)), cli->error, "QUANTD_TOKEN");
    }
    return QD_OK;
}

static qd_code find_timeout(qd_cli *cli, long *seconds) {
    const char *text = qd_flag_value(cli, "timeout");
    char *end = "";
    *seconds = text ? strtol(text, &end, 10) : DEFAULT_TIMEOUT_SECONDS;
    if (*end || *seconds < 1 || *seconds > MOST_TIMEOUT_SECONDS)
        return qd_misuse(cli, "--timeout is \"%.64s\"; it must be a whole number from 1 to %d", text,
                         MOST_TIMEOUT_SECONDS);
    return QD_OK;
}

qd_code qd_endpoint_find(qd_cli *cli, CURL *curl, qd_endpoint *endpoint) {
    const char *url = flag_or_variable(cli, "url", "QUANTD_URL");
    const char *authorities = flag_or_variable(cli, "ca-file", "QUANTD_CA_FILE");
    endpoint->name = url ? url : QD_DEFAULT_URL;
    if (strncmp(endpoint->name, "unix:", strlen("unix:")) == 0) {
        endpoint->base = "http://localhost";
        curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, endpoint->name + strlen("unix:"));
        curl_easy_setopt(curl, CURLOPT_PROXY, "");
    } else {
        QD_TRY(use_url(cli, curl, endpoint));
    }
    if (authorities) {
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
        curl_easy_setopt(curl, CURLOPT_CAPATH, nullptr);
    }
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    QD_TRY(find_timeout(cli, &endpoint->timeout_seconds));
    return find_token(cli, curl);
}
