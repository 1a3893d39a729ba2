"""The last lines of a run."""

from mvmoco_jax.evaluate.scores import Results

_ROWS = {"knn_top1": "kNN top-1", "linear_top1": "linear top-1", "effective_rank": "effective rank"}


def summarise(results: Results) -> str:
    untrained = results["untrained"]
    title = f"{results['data']}, step {results['step']}"
    lines = [f"{title:<24}{'trained':>9}{'untrained':>11}{'gain':>8}"]
    for key, name in _ROWS.items():
        gain = results[key] - untrained[key]
        lines.append(f"{name:<24}{results[key]:>9.1f}{untrained[key]:>11.1f}{gain:>+8.1f}")
    if results["collapsed"]:
        lines.append(
            "Training collapsed: the network gives nearly the same output for every image. Raise "
            "method.momentum, lower optimizer.learning_rate, or use heads with batch norm."
        )
    elif results["knn_top1"] <= untrained["knn_top1"]:
        lines.append("By kNN, these features are no better than the untrained network's.")
    return "\n".join(lines)
