/* The training loop. */
#pragma once

#include "trainer/trainer.h"

/* Runs to train.steps or to an early stop, and leaves a checkpoint there. If it is stopped or fails
 * on the way, it saves what is worth saving, and returns false. */
bool trainer_loop(Trainer *trainer, Error *error);

/* Tells the user where a stopped run will go on from. */
void trainer_say_stopped(const Trainer *trainer);
