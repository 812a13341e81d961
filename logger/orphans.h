/* The spools of senders that died and were not started again, as after `millrace scale`. */
#pragma once

#include "common/base/buffer.h"

typedef bool TakeRecords(void *context, Bytes records, Error *error);

/* Hands over what each such spool of the folder holds, and empties it. */
bool orphans_drain(const char *run_folder, TakeRecords *take, void *context, Error *error);
