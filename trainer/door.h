/* The trainer's side of the join channel, on a thread of its own: it tells the processes of
 * `millrace start` which run this is, and when it is over. */
#pragma once

#include "common/run/role.h"

typedef struct Door Door;

Door *door_open(const Role *role, Error *error);

/* With `finished`, the guests are told to end. Accepts NULL. */
void door_close(Door *door, bool finished);
