/* `keyfold verify`: holds everything that packing has stored to the invariants. It is safe under
 * traffic, since whatever looks wrong is looked at again atomically before it counts. It waits. */
#pragma once

#include "catalog/watch.h"

struct problem {
    const char *kind; /* static, and part of the JSON output */
    struct slice key;
    const char *detail;
    bool repaired;
};

struct verification {
    struct watch *watch;
    bool repair; /* mend what can be mended without guessing at data */
    /* The problem lasts until this returns. */
    void (*report)(struct verification *verification, struct problem problem);
    int64_t buckets, entries;
};

MUST_CHECK bool verify_run(struct verification *verification, struct error *err);
