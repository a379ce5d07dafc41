#!/usr/bin/env bash
# Pre-train on several machines that all see RUN. Start this on each, with NODE_RANK counting from 0.
#   NODES=2 NODE_RANK=0 MASTER_ADDR=first-node nodes.sh RECIPE CORPUS RUN [KEY=VALUE...]
set -euo pipefail
(($# >= 3)) || { echo "usage: $0 RECIPE CORPUS RUN [KEY=VALUE...]" >&2; exit 2; }

exec torchrun --nnodes "${NODES:?set it to the number of machines}" --node-rank "${NODE_RANK:?set it, from 0}" \
    --nproc-per-node "${RANKS:-gpu}" \
    --master-addr "${MASTER_ADDR:?set it to the address of node 0}" --master-port "${MASTER_PORT:-29500}" \
    -m paribus "${PARIBUS_COMMAND:-pretrain}" "$1" --data "$2" --out "$3" "${@:4}"
