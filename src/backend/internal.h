/* How the files of the backend layer call each other. */
#pragma once

#include "backend/backend.h"

static inline bool lane_is_guarded(const struct lane *lane)
{
    return lane->sessions && !lane->own && !lane->revoked;
}

/* backend.c */
/* A command on a node's anchor that nobody waits for. If it fails, the lent link with the id
 * `victim` is closed instead, or if that is 0 the anchor. */
void backend_run_errand(struct node *node, int64_t victim, const char *words, ...);

/* node.c */
struct node *node_new(struct backend *backend, const struct address *address);
struct node *node_find(struct backend *backend, const struct address *address);

/* The link that a call with these flags takes, opened if need be. */
struct link *node_link(struct node *node, struct lane *lane, unsigned flags);
/* NULL while the node is being left alone after a failure. */
struct link *node_anchor(struct node *node);
void node_seek_admission(struct node *node);
void node_record_failure(struct node *node, const struct link *link);
void node_close_links(struct node *node, const char *why);
void node_keep_house(struct node *node);

/* route.c */
void route_retry_all(struct backend *backend);
void backend_on_reply(struct link *link, struct call *call, struct slice reply);
void backend_on_closed(struct link *link);

/* discovery.c */
void discovery_tick(struct backend *backend);
MUST_CHECK bool discovery_start(struct backend *backend, struct error *err);
/* Returns false if it closed the link. */
bool backend_on_hello(struct link *link, struct slice reply);
void backend_on_ready(struct link *link);
