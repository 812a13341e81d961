/* What the user has told W&B's own client, through its variables and its settings files. */
#pragma once

#include "common/base/json.h"

/* The files' settings, an object of strings: those of $WANDB_CONFIG_DIR or ~/.config/wandb, under
 * those of ./wandb, under those of $WANDB_DIR/wandb. NULL with a BAD_INPUT for a file that cannot
 * be read, since it might name a private server. No error quotes a line. */
json_t *preferences_read(Error *error);

/* The variable, or else the files' setting, or else NULL. `files` may be NULL. */
const char *preference(const json_t *files, const char *variable, const char *setting);
