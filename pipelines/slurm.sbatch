#!/usr/bin/env bash
# A run under Slurm, which saves and requeues itself when it is pre-empted or its time is up:
#
#     sbatch [--nodes=2 --ntasks-per-node=8 --gpus-per-node=8 ...] slurm.sbatch FILE [key=value...]
#
# Each task becomes a rank. The loaders, the evaluator and the logger run on the first node.
# docs/ranks.md explains the rest.
#SBATCH --job-name=millrace
#SBATCH --requeue
#SBATCH --signal=B:USR1@120
#SBATCH --open-mode=append
set -u

millrace=${MILLRACE:-millrace}
run='' interrupted=0

# USR1 comes ahead of the time limit, and TERM with a pre-emption or scancel.
# shellcheck disable=SC2317
interrupt() {
    interrupted=$1
    [[ -z $run ]] || kill -TERM "$run"
}
trap 'interrupt USR1' USR1
trap 'interrupt TERM' TERM

# A --fresh among the arguments acts once: the run knows the job that began it.
arguments=("$@")
[[ " $*" == *" run.ranks="* ]] || arguments+=(run.ranks="${SLURM_NTASKS:-1}")
"$millrace" run "${arguments[@]}" &
run=$!
[[ $interrupted == 0 ]] || kill -TERM "$run"

# A signal ends a wait early.
while kill -0 "$run" 2>/dev/null; do wait "$run"; done
wait "$run"
status=$?

# After TERM, Slurm itself requeues a job that it pre-empted, and not one that was cancelled.
if [[ $interrupted == USR1 ]] && ((status == 143)); then scontrol requeue "$SLURM_JOB_ID"; fi
exit "$status"
