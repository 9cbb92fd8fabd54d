/* Running a planned command: the feature's `run`, `embed` and `digest`. */
#pragma once

#include "catalog/feature.h"

void command_run(void *local, struct job *job);
void command_embed(void *local, struct job *job, unsigned *sent, struct buf *out);
enum job_end command_digest(void *local, struct job *job, struct slice *replies);
