"""The last lines of a run."""

from mvmoco_jax.evaluate.scores import Results

SCORE_NAMES = {
    "knn_top1": "kNN top-1",
    "linear_top1": "linear top-1",
    "effective_rank": "effective rank",
    "top1": "top-1",
    "top5": "top-5",
}


def baseline_name(results: Results) -> str:
    return "at start" if results["pretrained"] else "untrained"


def rows(results: Results) -> list[tuple[str, float, float]]:
    """Each measure's name, its value, and its value for the weights that the run started from."""
    measured = (key for key in SCORE_NAMES if results.get(key) is not None)
    return [(SCORE_NAMES[key], results[key], results["untrained"][key]) for key in measured]


def verdict(results: Results) -> str:
    if results["collapsed"]:
        return (
            "Training collapsed: the network gives nearly the same output for every image. Raise "
            "method.momentum, lower optimizer.learning_rate, or use heads with batch norm."
        )
    if results["knn_top1"] is None:
        return "Without labels there are no scores. Judge by the nearest neighbours in the report."
    gains = {name: trained - start for name, trained, start in rows(results)[:2]}
    if results["pretrained"] and (worse := [name for name, gain in gains.items() if gain < 0]):
        return f"The run ended below its starting weights: worse in {' and '.join(worse)}."
    if not results["pretrained"] and gains[SCORE_NAMES["knn_top1"]] <= 0:
        return "By kNN, these features are no better than the untrained network's."
    return ""


def summarise(results: Results) -> str:
    title = f"{results['data']}, step {results['step']}"
    width = max(24, len(title))
    lines = [f"{title:<{width}}{'trained':>9}{baseline_name(results):>11}{'gain':>8}"]
    for name, trained, start in rows(results):
        beside = "" if start is None else f"{start:>11.1f}{trained - start:>+8.1f}"
        lines.append(f"{name:<{width}}{trained:>9.1f}{beside}")
    return "\n".join([*lines, "" if "protocol" in results else verdict(results)]).rstrip()
