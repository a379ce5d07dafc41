#!/usr/bin/env bash
# Clone the last commit, build an sdist and from that a wheel, install it elsewhere, and run the main job.
#   tests/install.sh REQUIREMENTS
set -euo pipefail
stack=$(realpath "$1")
checkout=$(realpath "$(dirname "$0")/..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv venv
PATH="$scratch/venv/bin:$PATH"
pip install --quiet --requirement "$stack" build

git clone --quiet "$checkout" source
python -m build --outdir dist source > build.log 2>&1 || { cat build.log; exit 1; }
pip install --quiet dist/*.whl

python -c 'from pydoc_data.topics import topics; import json
for text in topics.values(): print(json.dumps({"text": text}))' > text.jsonl
paribus prepare text.jsonl --out corpus --train-vocab 1000 --validation 0.2
paribus pretrain bert-tiny --data corpus --out run objective=r2l train.steps=10
paribus export run --out exported
paribus evaluate exported --data corpus
python -c 'import paribus; assert paribus.load("exported").logits(["a class"])[0].shape[1] == 1000'
python -m paribus.bench profile --recipe bert-tiny --no-trace > /dev/null
