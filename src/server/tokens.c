#include "server/tokens.h"

#include "base/buffer.h"

#include <errno.h>
#include <fcntl.h>
#include <gnutls/gnutls.h>
#include <limits.h>
#include <nettle/base16.h>
#include <nettle/memops.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>
#include <unistr.h>

constexpr int SHORTEST_TOKEN = 16;
constexpr int LONGEST_NAME = 256;
constexpr int MOST_TOKENS = 4096;
constexpr int NEW_TOKEN_BYTES = 24;

#define BLANKS " \t\r"

static void digest_of(const char *secret, uint8_t *digest) {
    struct sha256_ctx context;
    sha256_init(&context);
    sha256_update(&context, strlen(secret), (const uint8_t *)secret);
    sha256_digest(&context, SHA256_DIGEST_SIZE, digest);
}

const qd_token *qd_tokens_find(const qd_tokens *tokens, const char *secret) {
    uint8_t digest[SHA256_DIGEST_SIZE];
    digest_of(secret, digest);
    const qd_token *found = nullptr;
    for (size_t index = 0; index < tokens->count; index++)
        if (memeql_sec(tokens->items[index].digest, digest, sizeof digest))
            found = &tokens->items[index];
    return found;
}

/* Cuts the next word off a line, or gives null at its end or at a comment. */
static char *next_word(char **line) {
    char *word = strtok_r(*line, BLANKS, line);
    if (word && *word == '#')
        *line += strlen(*line);
    return word && *word != '#' ? word : nullptr;
}

static qd_code parse_token(const char *permission, char *rest, const qd_tokens *earlier, qd_token *token,
                           qd_error *error) {
    static const char allowed[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-._~+/=";
    const char *secret = next_word(&rest);
    token->name = next_word(&rest);
    token->may_write = strcmp(permission, "write") == 0;
    if (!secret || next_word(&rest) || (!token->may_write && strcmp(permission, "read") != 0))
        return qd_invalid(error,
                          "write `read TOKEN` or `write TOKEN`, and after it at most a name of one word");
    if (strlen(secret) < SHORTEST_TOKEN || secret[strspn(secret, allowed)])
        return qd_invalid(
            error, "a token is %d or more letters, digits or -._~+/=; `openssl rand -hex 24` makes one",
            SHORTEST_TOKEN);
    if (token->name && strlen(token->name) > LONGEST_NAME)
        return qd_invalid(error, "a name has at most %d bytes", LONGEST_NAME);
    if (qd_tokens_find(earlier, secret))
        return qd_invalid(error, "this token is also on an earlier line; keep one");
    if (earlier->count == MOST_TOKENS)
        return qd_invalid(error, "there are more than %d tokens", MOST_TOKENS);
    digest_of(secret, token->digest);
    return QD_OK;
}

static qd_code parse_lines(char *text, qd_arena *arena, qd_tokens *tokens, qd_error *error) {
    qd_buffer list = {.arena = arena};
    *tokens = (qd_tokens){};
    for (int number = 1; text; number++) {
        char *line = strsep(&text, "\n");
        const char *permission = next_word(&line);
        if (!permission)
            continue;
        qd_token token;
        QD_TRY_IN(parse_token(permission, line, tokens, &token, error), error, "line %d", number);
        if (token.name && !(token.name = qd_strdup(arena, token.name)))
            return qd_no_room(arena, error);
        qd_buffer_add(&list, &token, sizeof token);
        QD_TRY(qd_buffer_finish(&list, error));
        *tokens = (qd_tokens){(qd_token *)list.data, tokens->count + 1};
    }
    return tokens->count ? QD_OK : qd_invalid(error, "there is no token; add a line `write TOKEN`");
}

qd_code qd_tokens_parse(const char *text, size_t size, qd_arena *arena, qd_tokens *tokens, qd_error *error) {
    char *copy = qd_strndup(arena, text, size);
    if (!copy)
        return qd_no_room(arena, error);
    const size_t mark = strncmp(copy, "\xEF\xBB\xBF", 3) == 0 ? 3 : 0;
    const bool is_text = strlen(copy) == size && !u8_check((uint8_t *)copy, size);
    const qd_code code = is_text ? parse_lines(copy + mark, arena, tokens, error)
                                 : qd_invalid(error, "the file is not UTF-8; save it as that");
    explicit_bzero(copy, size);
    return code;
}

qd_code qd_tokens_load(const char *path, qd_arena *arena, qd_tokens *tokens, qd_error *error) {
    gnutls_datum_t file;
    if (gnutls_load_file(path, &file) != GNUTLS_E_SUCCESS)
        return qd_invalid(error, "cannot read the tokens in %s: %s", path, strerror(errno));
    const qd_code code = qd_tokens_parse((char *)file.data, file.size, arena, tokens, error);
    explicit_bzero(file.data, file.size);
    gnutls_free(file.data);
    QD_TRY_IN(code, error, "%s", path);
    return QD_OK;
}

static bool write_new_token(int file, const char *permission) {
    uint8_t bytes[NEW_TOKEN_BYTES];
    char text[BASE16_ENCODE_LENGTH(NEW_TOKEN_BYTES)];
    if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
        return false;
    base16_encode_update(text, sizeof bytes, bytes);
    return dprintf(file, "%s %.*s\n", permission, (int)sizeof text, text) > 0;
}

qd_code qd_tokens_create(const char *path, qd_error *error) {
    if (access(path, F_OK) == 0)
        return QD_OK;
    /* Written beside its place first, so that a crash cannot leave a file with half a token. Of
     * replicas that share the file, the first to link it wins. */
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    const int file = mkostemp(draft, O_CLOEXEC);
    const bool is_written = file >= 0 && write_new_token(file, "write") && write_new_token(file, "read") &&
                            fsync(file) == 0 && (link(draft, path) == 0 || errno == EEXIST);
    if (!is_written)
        qd_error_set(error, QD_UNAVAILABLE, "cannot create the tokens in %s: %s", path, strerror(errno));
    if (file >= 0) {
        unlink(draft);
        close(file);
    }
    return is_written ? QD_OK : QD_UNAVAILABLE;
}
