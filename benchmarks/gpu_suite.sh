#!/usr/bin/env bash
# Everything that needs a GPU. Each stage takes under ten minutes, and can run alone.
# Usage: benchmarks/gpu_suite.sh OUTPUT_FOLDER [STAGE...]
# The stages are tests, benchmark, embed, training and adapt.
# They need the cuda, test and torch extras.
# CIFAR=PATH spares the download of CIFAR-10. PICTURES=PATH gives adapt other images than those,
# and MODEL=PATH a local copy of DINOv2-small.
set -uo pipefail
out=$(realpath -m "${1:-runs/gpu-suite}")
stages=("${@:2}")
((${#stages[@]})) || stages=(tests benchmark embed training adapt)
cifar=${CIFAR:+$(realpath "$CIFAR")}
pictures=${PICTURES:+$(realpath "$PICTURES")}
model=${MODEL:+$(realpath "$MODEL")}
cd "$(dirname "$0")/.." || exit
mkdir -p "$out"
export XLA_PYTHON_CLIENT_PREALLOCATE=false  # several processes share the GPU
failed=0

# A stage that overruns its seconds is stopped, so that the later ones still run.
within() {
  local seconds=$1
  shift
  timeout --kill-after=3 "$seconds" "$@" 2>&1 | tee "$out/$stage.log" || {
    echo "The stage '$stage' failed or ran out of time." >&2
    failed=1
  }
}

python -c 'import jax, sys; sys.exit(jax.default_backend() != "gpu" and "JAX finds no GPU.")' || exit

for stage in "${stages[@]}"; do
  case $stage in
    tests)
      within 300 env JAX_PLATFORMS=cuda,cpu XLA_FLAGS=--xla_gpu_deterministic_ops=true \
        python -m pytest -n 4 -rs tests/test_golden.py tests/test_faults.py tests/test_adapt.py \
        tests/models/test_products.py \
        -k 'golden or killed or adapt or attention'
      ;;
    benchmark)
      within 400 python -m benchmarks --only epochs steps dispatch \
        --sizes resnet18 --presets mvmoco moco_v2
      ;;
    embed)  # needs the three models in Hugging Face's cache
      within 500 python -m benchmarks --only embed adapt
      ;;
    training)
      within 540 python -m mvmoco_jax.main --config=cifar10 --config.epochs=100 \
        --config.data.path="$cifar" --workdir="$out/cifar10"
      ;;
    adapt)
      within 400 python -m mvmoco_jax.main --config=adapt --config.data.name=cifar10 \
        --config.data.path="${pictures:-$cifar}" \
        --config.model.weights="${model:-facebook/dinov2-small}" --workdir="$out/adapt"
      ;;
    *)
      echo "There is no stage '$stage'." >&2
      failed=1
      ;;
  esac
done
exit "$failed"
