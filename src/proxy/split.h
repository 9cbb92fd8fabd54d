/* MGET, MSET, DEL, UNLINK, EXISTS and TOUCH across the slots of a Cluster: one request for each
 * slot, each atomic by itself. */
#pragma once

#include "proxy/request.h"

bool split_is_possible(const struct request *request);
void split_run(struct request *request);
