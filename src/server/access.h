/* Who may call: the tokens, the certificate and the host names in force. A reload makes a new one, and the
 * old one lasts while a connection holds it. Only one thread holds and drops it. */
#pragma once

#include "server/config.h"
#include "server/request.h"
#include "server/tokens.h"

#include <gnutls/gnutls.h>

typedef struct {
    int holders;
    qd_arena arena;
    qd_config config; /* its strings lie in the arena */
    qd_tokens tokens;
    gnutls_certificate_credentials_t certificate; /* null without TLS */
} qd_access;

/* Reads the settings anew from these arguments of `serve`, and the files that they name. It is held once. */
qd_code qd_access_load(int count, char *const *arguments, qd_access **access, qd_error *error);
void qd_access_drop(qd_access *access);

/* Whether a start could load them. Tokens that it would create need not exist. */
qd_code qd_access_check(int count, char *const *arguments, qd_error *error);

/* Refuses to serve an address beyond loopback to anybody, unless the settings say so. */
qd_code qd_access_check_exposure(const qd_config *config, const char *address, qd_error *error);

/* Whether a URL's host is this machine, whatever DNS says. */
bool qd_is_loopback_host(const char *host);

typedef enum {
    QD_ANYBODY,
    QD_READER,
    QD_WRITER
} qd_permission;

/* Decides on a request. `*name` becomes the name of its token, or null; it lasts as long as `access`. */
qd_code qd_access_admit(const qd_access *access, struct MHD_Connection *connection, qd_permission needed,
                        const char **name, qd_error *error);
