#!/usr/bin/env bash
# Everything that needs a GPU, in under ten minutes: tests, the benchmark, a short real run.
# Usage: benchmarks/gpu_suite.sh [OUTPUT_FOLDER [CIFAR_PATH]]
# It needs the cuda, test and torch extras. Without a path, CIFAR-10 is downloaded.
set -uo pipefail
out=$(realpath -m "${1:-runs/gpu-suite}")
data=${2:+$(realpath "$2")}
cd "$(dirname "$0")/.." || exit
mkdir -p "$out"
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # several processes share the GPU
failed=0

# A stage that overruns its seconds is stopped, so that the later ones still run.
stage() {
  local name=$1 seconds=$2
  shift 2
  timeout --kill-after=3 "$seconds" "$@" 2>&1 | tee "$out/$name.log" || {
    echo "The stage '$name' failed or ran out of time." >&2
    failed=1
  }
}

python -c 'import jax, sys; sys.exit(jax.default_backend() != "gpu" and "JAX finds no GPU.")' || exit

stage tests 150 env XLA_FLAGS=--xla_gpu_deterministic_ops=true python -m pytest -n 4 -rs \
  tests/test_golden.py tests/test_faults.py -k 'golden or killed'
stage benchmark 300 python -m benchmarks --only epochs steps dispatch \
  --sizes resnet18 --presets moco_v2 mvmoco_plain
stage training 120 python -m mvmoco_jax.main --config=cifar10 --config.epochs=15 \
  --config.data.path="$data" --workdir="$out/cifar10"
exit "$failed"
