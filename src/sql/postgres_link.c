#include "sql/postgres_link.h"

#include <errno.h>
#include <poll.h>

/* Lets the server or the kernel report a timeout first: they know more of the cause. */
enum { GRACE_MS = 500 };

static const char *option(const PQconninfoOption *options, const char *name, const char *fallback)
{
    for (; options->keyword; options++)
        if (strcmp(options->keyword, name) == 0 && options->val && *options->val)
            return options->val;
    return fallback;
}

bool postgres_identify(const char *url, struct buf *identity, struct error *err)
{
    /* libpq's own message would quote the password. */
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    if (!options)
        return FAIL(err, "the PostgreSQL URL has an unknown parameter, a bad %%-escape or a bad "
                         "host: expected postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE");
    const char *database = option(options, "dbname", NULL), *port = option(options, "port", "5432");
    bool ok = true;
    if (!database)
        ok = FAIL(err, "the PostgreSQL URL names no database: postgresql://HOST/DATABASE");
    else if (port[strspn(port, "0123456789,")])
        ok = FAIL(err, "the PostgreSQL URL has no valid port");
    else
        buf_printf(identity, "postgresql://%s:%s/%s",
                   option(options, "host", option(options, "hostaddr", "")), port, database);
    PQconninfoFree(options);
    return ok;
}

static bool await(struct postgres_link *link, short events, struct error *err)
{
    struct pollfd socket = {.fd = PQsocket(link->conn), .events = events};
    int ready;
    do
        ready = poll(&socket, 1, (int)link->timeout_ms + GRACE_MS);
    while (ready < 0 && errno == EINTR);
    return ready > 0 || FAIL(err, "PostgreSQL did not answer in time");
}

static enum sql_result lost(struct postgres_link *link, struct error *err)
{
    error_set(err, "%s", PQerrorMessage(link->conn));
    return SQL_FAILED;
}

/* libpq gives the SQLSTATE of a failure to connect only inside its verbose message. */
static enum sql_result judge_connection(struct postgres_link *link, struct error *err)
{
    static const char *const lasting[] = {" 28000: ", " 28P01: ", " 3D000: ", " 42501: "};
    const char *message = PQerrorMessage(link->conn);
    error_set(err, "cannot connect to PostgreSQL:");
    for (struct slice rest = slice_of(message); rest.len;) {
        struct slice line = slice_split(&rest, '\n');
        if (!slice_starts(line, SLICE("LOCATION:")))
            error_set(err, "%s %.*s", err->text, SLICE_ARG(line));
    }
    for (size_t i = 0; i < COUNT_OF(lasting); i++)
        if (strstr(message, lasting[i]))
            return SQL_REFUSED;
    return PQconnectionNeedsPassword(link->conn) ? SQL_REFUSED : SQL_FAILED;
}

static void ignore_notice(void *context UNUSED, const PGresult *notice UNUSED)
{
}

enum sql_result postgres_connect(struct postgres_link *link, const char *url, struct error *err)
{
    struct buf identity = {0};
    bool valid = postgres_identify(url, &identity, err);
    buf_deinit(&identity);
    if (!valid)
        return SQL_REFUSED;

    /* The URL overrides what stands before it. The TCP timeout moves on from a dead host. A
     * standby's row may be older than one that was saved, and would then be written back. */
    char timeout[INT_TEXT_MAX + 1] = {0};
    int_to_text(link->timeout_ms, timeout);
    const char *names[] = {"application_name", "tcp_user_timeout", "target_session_attrs",
                           "dbname",           "client_encoding",  NULL};
    const char *values[] = {"keyfold", timeout, "primary", url, "UTF8", NULL};
    link->conn = PQconnectStartParams(names, values, 1);
    if (PQstatus(link->conn) == CONNECTION_BAD)
        return judge_connection(link, err);
    PQsetNoticeReceiver(link->conn, ignore_notice, NULL);
    PQsetErrorVerbosity(link->conn, PQERRORS_VERBOSE);
    for (PostgresPollingStatusType step = PGRES_POLLING_WRITING; step != PGRES_POLLING_OK;
         step = PQconnectPoll(link->conn)) {
        if (step == PGRES_POLLING_FAILED)
            return judge_connection(link, err);
        if (!await(link, step == PGRES_POLLING_READING ? POLLIN : POLLOUT, err))
            return SQL_FAILED;
    }
    PQsetErrorVerbosity(link->conn, PQERRORS_TERSE);
    return PQsetnonblocking(link->conn, 1) == 0 ? SQL_DONE : lost(link, err);
}

static bool in_classes(const char *state, const char *classes)
{
    for (struct slice rest = slice_of(classes); rest.len;)
        if (slice_starts(slice_of(state), slice_split(&rest, ' ')))
            return true;
    return false;
}

static enum sql_result judge(const PGresult *result, struct error *err)
{
    const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
    const char *message = PQresultErrorField(result, PG_DIAG_MESSAGE_PRIMARY);
    const char *source = PQresultErrorField(result, PG_DIAG_SOURCE_FUNCTION);
    error_set(err, "%s", message ? message : PQresultErrorMessage(result));
    if (!state || in_classes(state, "08 25 40 53 55P03 57 58"))
        return SQL_FAILED;
    /* A trigger may raise any code, and row security shares its own with missing rights. */
    bool about_row = source && (strcmp(source, "exec_stmt_raise") == 0 ||
                                strcmp(source, "ExecWithCheckOptions") == 0);
    if (about_row || in_classes(state, "09 21 22 23 27 2F 38 39 44 54 P0"))
        return SQL_REJECTED;
    /* The input functions of some types, such as tsquery, report syntax errors. */
    if (in_classes(state, "42601") && !PQresultErrorField(result, PG_DIAG_STATEMENT_POSITION) &&
        !PQresultErrorField(result, PG_DIAG_INTERNAL_POSITION))
        return SQL_REJECTED;
    return in_classes(state, "0A 3F 42") ? SQL_REFUSED : SQL_FAILED;
}

static void add_rows(struct sql_rows *out, const PGresult *result)
{
    for (int row = 0; row < PQntuples(result); row++)
        for (int i = 0; i < PQnfields(result); i++) {
            struct slice cell = {PQgetvalue(result, row, i), (size_t)PQgetlength(result, row, i)};
            sql_rows_add(out, PQgetisnull(result, row, i) ? SQL_NULL : cell);
        }
}

enum sql_result postgres_finish(struct postgres_link *link, int sent, struct sql_rows *out,
                                struct error *err)
{
    if (!sent)
        return lost(link, err);
    for (enum sql_result outcome = SQL_DONE;;) {
        int unsent;
        while ((unsent = PQflush(link->conn)) > 0 || PQisBusy(link->conn)) {
            if (unsent >= 0 && !await(link, unsent ? POLLIN | POLLOUT : POLLIN, err))
                return SQL_FAILED;
            if (unsent < 0 || !PQconsumeInput(link->conn))
                return lost(link, err);
        }
        PGresult *result = PQgetResult(link->conn);
        if (!result)
            return outcome;
        ExecStatusType status = PQresultStatus(result);
        if (status == PGRES_TUPLES_OK && out)
            add_rows(out, result);
        else if (status != PGRES_TUPLES_OK && status != PGRES_COMMAND_OK && outcome == SQL_DONE)
            outcome = judge(result, err);
        PQclear(result);
    }
}
