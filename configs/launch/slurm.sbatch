#!/usr/bin/env bash
# Pre-train under SLURM, over as many time slots as it takes. Activate the environment, then:
#   sbatch [--nodes N] [--mem SIZE] slurm.sbatch RECIPE CORPUS RUN [KEY=VALUE...]
# With PARIBUS_COMMAND=study it runs a study, given STUDY CORPUS FOLDER --glue GLUE.
#SBATCH --job-name=paribus
#SBATCH --nodes=1
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=16
#SBATCH --mem=128G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail
(($# >= 3)) || { echo "usage: sbatch slurm.sbatch RECIPE CORPUS RUN [KEY=VALUE...]" >&2; exit 2; }
run=$3

# SLURM warns this script five minutes before the limit. torchrun would not pass that signal on, and it kills its
# ranks 30 seconds after a SIGTERM, so the request reaches them as a file.
trap 'warned=1; mkdir -p "$run" && touch "$run/STOP"' USR1

# Several jobs may share a study, so this one has a status of its own.
export PARIBUS_STATUS_FILE=$run/status-$SLURM_JOB_ID
trap 'rm -f "$PARIBUS_STATUS_FILE"' EXIT

export SRUN_CPUS_PER_TASK=${SLURM_CPUS_PER_TASK:-1} # some releases of srun do not inherit it
master=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
srun --kill-on-bad-exit=1 bash -c 'exec torchrun --node-rank "$SLURM_NODEID" "$@"' torchrun \
    --nnodes "$SLURM_JOB_NUM_NODES" --nproc-per-node "${RANKS:-gpu}" \
    --master-addr "$master" --master-port "${MASTER_PORT:-$((20000 + SLURM_JOB_ID % 10000))}" \
    -m paribus "${PARIBUS_COMMAND:-pretrain}" "$1" --data "$2" --out "$run" "${@:4}" &
ranks=$!

# A trapped signal ends `wait` early.
warned=1
while ((warned)); do
    warned=0
    wait "$ranks"
    status=$?
done

# Only a clean stop goes back into the queue. An error would come back each time.
if ((status == 0)) && [[ $(<"$PARIBUS_STATUS_FILE") == stopped ]]; then
    rm "$PARIBUS_STATUS_FILE"
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
