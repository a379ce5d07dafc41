#!/usr/bin/env bash
# Install outside the checkout, from a wheel and then from a git URL, and run the main job with each.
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

main_job() {
    mkdir "$1" && pushd "$1" > /dev/null
    python -c 'from pydoc_data.topics import topics; import json
for text in topics.values(): print(json.dumps({"text": text}))' > text.jsonl
    paribus prepare text.jsonl --out corpus --train-vocab 1000 --validation 0.2
    paribus pretrain bert-tiny --data corpus --out run objective=r2l train.steps=10
    paribus export run --out exported
    paribus evaluate exported --data corpus
    python -c 'import paribus; assert paribus.load("exported").logits(["a class"])[0].shape[1] == 1000'
    python -m paribus.bench profile --recipe bert-tiny --no-trace > /dev/null
    popd > /dev/null
}

python -m build --outdir dist "$checkout" > build.log 2>&1 || { cat build.log; exit 1; }  # through an sdist
pip install --quiet dist/*.whl
main_job from-wheel

pip uninstall --quiet --yes paribus
pip install --quiet "git+file://$checkout"
main_job from-git
