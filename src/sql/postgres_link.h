/* A connection to PostgreSQL on which no wait is endless, as it is with libpq's blocking calls. */
#pragma once

#include <libpq-fe.h>

#include "sql/driver.h"

struct postgres_link {
    PGconn *conn;
    int64_t timeout_ms;
};

MUST_CHECK bool postgres_identify(const char *url, struct buf *identity, struct error *err);
/* The caller ends `conn` with PQfinish(), whatever the result. */
enum sql_result postgres_connect(struct postgres_link *link, const char *url, struct error *err);
/* Waits for what a PQsend function, which returned `sent`, has asked. `out` may be NULL. */
enum sql_result postgres_finish(struct postgres_link *link, int sent, struct sql_rows *out,
                                struct error *err);
