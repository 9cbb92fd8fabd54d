/* Queues of scheduled jobs: the KF.* commands. Its configuration is a `struct queue_policies`.
 *
 *     KF.CLAIM ──▶ dispatch.c ◀── lookout.c, ration.c
 *     KF.STATS ──▶ survey.c
 *     the rest ──▶ courier.c
 */
#pragma once

#include "catalog/feature.h"

extern const struct feature queue_feature;
