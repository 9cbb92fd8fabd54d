/* Keeping a client's commands in order, while it pipelines them over connections that it shares.
 *
 * A command may need a second trip: after a redirect, for a bucket that has split, to pin a key. So
 * a request waits while an earlier one on the same key is in flight, unless it can *ride*: reach
 * Redis directly behind that one, its leader. Whatever turns the leader away then turns the rider
 * away too. Chained requests never retry by themselves: they are parked, and once nothing else of
 * the client's is in flight they are run again one at a time.
 *
 * Plain keys on a lone server need none of this: one connection carries them, once. */
#pragma once

#include "proxy/request.h"

/* Runs the client's newest request now, or makes it the one that is waiting. */
void order_submit(struct request *request);
/* Runs the waiting request, if its turn has come. */
void order_retry(struct client *client);
/* Ends the client's blocking command, if it has one, as backend_cancel() does. */
void order_unblock(struct client *client, const char *how);
/* The client has gone: drops what has not started, and cuts short what is blocked. */
void order_abandon(struct client *client);

/* The request did not run, and is to run again in its turn. */
void order_park(struct request *request);
/* The request has a reply though its leader has none. True if it has been parked instead. */
bool order_overtook(struct request *request);
/* Takes a finished request off the books. True if order_replay() is due. */
bool order_land(struct request *request);
void order_replay(struct client *client);
