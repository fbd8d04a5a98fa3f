/* The routes that are no operations. The loop answers them at once, outside the memory budget. */
#pragma once

#include "server/http.h"
#include "server/request.h"
#include "server/response.h"

typedef struct qd_page qd_page;

const qd_page *qd_page_find(const qd_head *head); /* null if there is none */
qd_permission qd_page_permission(const qd_page *page);
qd_code qd_page_response(const qd_page *page, const qd_http *http, qd_response *reply, qd_error *error);
