/* A remote role's settings and folder, from the trainer's `welcome`. */
#pragma once

#include "common/net/message.h"
#include "common/run/data_hashes.h"
#include "common/run/routes.h"
#include "pipelines/cli/request.h"

typedef struct {
    Path folder;
    int64_t instance;
    int lock;                     /* of the folder; starts as -1 */
    uint64_t digests[DATA_KINDS]; /* of the data that the role reads; else 0 */
    uint64_t pipeline;            /* a hash of the settings that they are for */
} JoinSetup;

/* The run's settings, except for this machine's paths, devices and addresses, which come from
 * `own`, and for the request's overrides. Free the result either way. */
bool join_setup_settings(Fields *welcome, const Request *request, const Config *own,
                         Config *settings, Error *error);

/* Checks this machine's data, and makes the folder ready for the role. The welcome must have the
 * tokenizer's files. */
bool join_setup_prepare(JoinSetup *setup, RoleKind kind, Fields *welcome, const Request *request,
                        const Config *own, Error *error);
