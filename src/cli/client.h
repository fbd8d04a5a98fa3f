/* Calls a running daemon, found by --url or QUANTD_URL. An error of the daemon's becomes the command's. */
#pragma once

#include "cli/output.h"
#include "formats/media.h"

#define QD_DEFAULT_URL "http://127.0.0.1:7420"

typedef struct qd_client qd_client;

/* The client is closed with the arena. It connects at the first call. */
qd_code qd_client_open(qd_cli *cli, qd_client **client);

/* Calls an RPC method. `reply` is the address of a pointer to the method's reply. */
qd_code qd_client_call(qd_client *client, const char *method, const void *request, void *reply);

/* Calls the command's own operation on a new client. With `request` null, it is qd_make_request's. */
qd_code qd_ask(qd_cli *cli, const void *request, void *reply);

/* The same for a list: gives its last page, with the items of all pages in its first field. */
qd_code qd_ask_all_pages(qd_cli *cli, void *reply);

/* Succeeds if the daemon answers a GET of this path with 200. */
qd_code qd_client_probe(qd_client *client, const char *path);

/* A field of a request, as a query parameter gives it. */
typedef struct {
    const char *field, *value;
} qd_setting;

typedef struct {
    FILE *input;
    int64_t size;
    const qd_media *input_media, *output_media;
    qd_output *output;
    qd_setting *settings;
    size_t setting_count;
} qd_transfer;

/* Streams a file to the REST route of the command's operation, and the reply to the output. */
qd_code qd_client_transfer(qd_client *client, const qd_transfer *transfer);

/* Refuses a last reply of any other type, such as a web server's page. */
qd_code qd_client_expect(qd_client *client, const qd_media *media);

/* A header of the last reply, percent-decoded, or null. */
const char *qd_client_header(qd_client *client, const char *name);
