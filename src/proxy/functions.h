/* Clients' functions. With rules, FCALL goes to the function's guarded twin (guard.h). A library
 * that has no twins, however and whenever it was loaded, is given them at its first call. */
#pragma once

#include "proxy/request.h"

void functions_call(struct request *request);
/* Shows the libraries as they were loaded. */
void functions_list(struct request *request);
/* Sees to it that the node of `slot` has the twin, if it has the function; or else appends an error
 * to the reply. Then calls `then`, perhaps at once. */
void functions_prepare(struct request *request, int slot, void (*then)(struct request *request));
