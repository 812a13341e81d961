/* Sending metrics. A record goes into a spool file at once, and a thread of its own takes it to
 * the logger, so that no caller waits and no death loses it. Any thread may send. */
#pragma once

#include "common/net/link.h"

typedef struct Metrics Metrics;

/* Also sends whatever earlier attempts left in the spool. */
Metrics *metrics_open(const Network *network, const char *run_folder, const char *source,
                      int64_t instance, Error *error);

/* Waits up to `seconds` for the logger, and fails if a record is unwritten. Accepts NULL. */
bool metrics_close(Metrics *metrics, double seconds, Error *error);

/* Fails unless every record so far would survive this process and this machine. Call it before
 * anything that would keep those records from being made again, such as naming a checkpoint. */
bool metrics_secure(Metrics *metrics, Error *error);

/* Whether the logger has written everything so far. */
bool metrics_delivered(Metrics *metrics);

/* Says that it has not, in that time. Returns false. */
bool metrics_refuse_silence(double seconds, Error *error);

/* A record with its stamps, for the caller to add values to and send. */
Message metrics_record(const Metrics *metrics, int64_t step);

/* Frees the record. */
void metrics_send(Metrics *metrics, Message *record);

/* A line for the user, which the logger shows. It goes into this process's own log as well. */
PRINTF_LIKE(3) void metrics_say(Metrics *metrics, int64_t step, const char *format, ...);
