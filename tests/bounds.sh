#!/usr/bin/env bash
# Installs the package at each end of the ranges in pyproject.toml. There it fits, resumes, and makes every export.
set -euo pipefail
project=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for resolution in "$@"; do
    mkdir -p "$scratch/$resolution/My Project"
    cd "$scratch/$resolution/My Project"
    uv venv --quiet --python python ../venv
    uv pip install --quiet --python ../venv --resolution "$resolution" "$project"
    echo "== $resolution: $(uv pip freeze --quiet --python ../venv | grep -iE '^(torch|pillow|onnxscript|sqlalchemy)=' | xargs)"

    export LIT_TENNIS_CACHE="$PWD/compiled code"
    lit_tennis=../venv/bin/lit-tennis
    $lit_tennis fit --config d4pg --run.max_frames 4096 --run.final_episodes 10 2>&1 | tee fit.log
    if grep -qE "goes on eagerly|leaked" fit.log; then exit 1; fi
    $lit_tennis fit --resume latest --run.max_frames 6144
    for format in torchscript onnx pt2; do
        $lit_tennis export latest --format $format --output "policy.$format"
        $lit_tennis evaluate "policy.$format" --episodes 2
    done
    $lit_tennis evaluate pretrained --episodes 2
    $lit_tennis watch latest --steps 10
    $lit_tennis compare
done
echo "Both ends work."
