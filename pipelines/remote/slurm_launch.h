/* Keeping MPI's daemons alive through the SIGTERM with which Slurm ends a job. */
#pragma once

/* In a Slurm job, makes pipelines/remote/srun the srun that this process's children find. */
void slurm_wrap_srun(void);

/* Becomes the command, with SIGTERM blocked. Returns an exit status if it cannot. */
int slurm_block_term(char *const *command);
