/* For work on which a later step depends, when that step is stored on other nodes. A failover takes
 * back one node's last writes and leaves the others', so the step could outlive the work. It waits.
 */
#pragma once

#include "backend/backend.h"

/* Runs `work` until what it has done is on every connected replica, with no failover since it
 * began. It must be safe to repeat, and must find what a failover has undone. */
MUST_CHECK bool durable_run(struct backend *backend, bool (*work)(void *context, struct error *),
                            void *context, struct error *err);
