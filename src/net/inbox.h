/* Tasks that other threads hand to a loop. */
#pragma once

#include <pthread.h>

#include "net/loop.h"

struct inbox {
    struct loop *loop;
    struct event event;
    pthread_mutex_t lock;
    struct task *first, *last;
};

void inbox_init(struct inbox *inbox, struct loop *loop);
/* Once nobody will post any more. */
void inbox_deinit(struct inbox *inbox);
/* Any thread. */
void inbox_post(struct inbox *inbox, struct task *task);
