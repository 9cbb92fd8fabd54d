/* Who may do what. Redis decides all of it: the proxy keeps no passwords and no rules of its own.
 */
#pragma once

#include "proxy/request.h"

/* Asks Redis, for each new client, whether a connection needs a password now. Connections that are
 * already open cannot tell: they stay logged in when one is set. One question serves all the
 * clients that were waiting when it was sent. */
struct doorman *doorman_new(struct worker *worker);
void doorman_free(struct doorman *doorman);
/* Sets the client's standing, or its `unreachable`, and then resumes its input. */
void doorman_ask(struct doorman *doorman, struct client *client);
void doorman_forget(struct doorman *doorman, struct client *client);
/* What the last answer was; at first, that none is needed. */
bool doorman_found_open(const struct doorman *doorman);
/* The same question. Waits. */
MUST_CHECK bool access_find_if_open(struct backend *backend, bool *open, struct error *err);

/* Tries the credentials, which are in the request's arguments, and calls `then` if Redis takes
 * them. */
void access_authenticate(struct request *request, const struct slice *credentials, size_t count,
                         void (*then)(struct request *request));
/* Runs the request if its user may, and otherwise fails it as Redis would. */
void access_check(struct request *request);
