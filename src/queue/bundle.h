/* Errands that a tool sends together and waits for. Their results are integers. */
#pragma once

#include "base/bag.h"
#include "queue/courier.h"

struct bundled {
    struct errand errand;
    int64_t tag; /* the caller's */
    /* Once it has run: */
    enum { BUNDLED_DONE, BUNDLED_NOT_DONE, BUNDLED_IN_DOUBT } fate;
    int64_t result;
};

/* All zeroes is an empty one. */
struct bundle {
    VEC(struct bundled) items;
    struct bag bytes; /* ids and payloads in turn */
    size_t pending;
    struct error failure;
};

/* Copies the errand, and what it points to. */
void bundle_add(struct bundle *bundle, const struct errand *errand, int64_t tag);
/* Whether it is time to run it. */
bool bundle_is_full(const struct bundle *bundle);
/* Waits. Fails unless every errand was done. */
MUST_CHECK bool bundle_run(struct bundle *bundle, struct backend *backend, int db,
                           const struct queue *queue, struct error *err);
void bundle_clear(struct bundle *bundle);
void bundle_deinit(struct bundle *bundle);
