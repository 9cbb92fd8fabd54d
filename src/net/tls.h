/* TLS contexts. They are reference-counted by OpenSSL, and any thread may use one. */
#pragma once

#include <openssl/ssl.h>

#include "base/error.h"

/* Paths of PEM files; each may be NULL. */
struct tls_files {
    const char *cert, *key, *ca;
};

/* With a CA, clients must show a certificate that it signed. */
MUST_CHECK SSL_CTX *tls_server_new(struct tls_files files, struct error *err);
/* Always verifies the server: against the CA if there is one, or else the system's roots. */
MUST_CHECK SSL_CTX *tls_client_new(struct tls_files files, struct error *err);

/* Why the last OpenSSL call on this thread failed. `session` may be NULL. */
const char *tls_failure(const SSL *session);
