#!/usr/bin/env bash
# Uninstall an environment's torch and its CUDA libraries, unless a stack pins that very release. All else stays.
# pip would leave the libraries behind, and those for CUDA 12 and 13 put files such as libnccl.so.2 in the same place.
#   remove-torch.sh VENV REQUIREMENTS
set -euo pipefail
pip=("$1/bin/python" -m pip)
installed=$("${pip[@]}" list --local --format freeze | cut -d+ -f1)
torch=$(grep '^torch==' <<< "$installed") || exit 0
grep -qxF "$torch" "$2" && exit 0

parts='^(torch|triton|cuda[-_](bindings|pathfinder|toolkit)|nvidia[-_](cu|nccl|nvjitlink|nvshmem|nvtx)[^=]*)=='
old=$(grep -E "$parts" <<< "$installed")
echo "Removing from $1:" $old
echo "Its other packages stay. Build again any that were compiled against this torch, such as apex."
"${pip[@]}" uninstall --quiet --yes $(cut -d= -f1 <<< "$old")
