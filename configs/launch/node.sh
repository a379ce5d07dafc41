#!/usr/bin/env bash
# Pre-train on every GPU of this machine, or on RANKS of them.
#   node.sh RECIPE CORPUS RUN [KEY=VALUE...]
set -euo pipefail
(($# >= 3)) || { echo "usage: $0 RECIPE CORPUS RUN [KEY=VALUE...]" >&2; exit 2; }

exec torchrun --nproc-per-node "${RANKS:-gpu}" --master-addr 127.0.0.1 --master-port "${MASTER_PORT:-29500}" \
    -m paribus "${PARIBUS_COMMAND:-pretrain}" "$1" --data "$2" --out "$3" "${@:4}"
