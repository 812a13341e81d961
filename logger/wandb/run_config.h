/* Which Weights & Biases run this is, and how it is sent. The caller owns the JSON returned. */
#pragma once

#include "logger/sink.h"

/* Which rows the latest offline file holds. */
#define WANDB_PART_FILE "logs/wandb-offline.json"

typedef enum { WANDB_OFF, WANDB_ONLINE, WANDB_OFFLINE } WandbMode;

/* Offline where the setting cannot be read, which wandb_check then refuses. */
WandbMode wandb_mode(const Config *config);

/* An object of "id", "project", "entity", "name", "group", "job_type", "notes" and "tags", with the
 * id of run.json as "run", and "own_server" once one has been named. Each comes from the
 * configuration, or else the environment, or else what was last remembered, or for a new run W&B's
 * settings files; one that none of them gives is absent. NULL with a BAD_INPUT for a name that W&B
 * would refuse. */
json_t *wandb_settings(const Run *run, Error *error);

/* Whether the mode and those settings are valid. */
bool wandb_check(const Run *run, Error *error);

/* Keeps them for a resume or a sync from another shell. They hold no key. */
bool wandb_remember(const Run *run, json_t *settings, Error *error);

/* The resolved configuration: an object per section, and "millrace" with the release and run id. */
json_t *wandb_config(const Run *run);
