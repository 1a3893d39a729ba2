"""The last lines of a run."""

from typing import NamedTuple

from mvmoco_jax.evaluate.gains import BETTER, WORSE, clear_changes
from mvmoco_jax.evaluate.scores import Results

SCORE_NAMES = {
    "knn_top1": "kNN top-1",
    "linear_top1": "linear top-1",
    "precision_at_10": "precision at 10",
    "effective_rank": "effective rank",
    "top1": "top-1",
    "top5": "top-5",
}


class Row(NamedTuple):
    name: str
    trained: float
    start: float  # for the weights that the run started from
    interval: str  # of the gain


def baseline_name(results: Results) -> str:
    return "at start" if results["pretrained"] else "untrained"


def rows(results: Results) -> list[Row]:
    ends = results.get("gain_intervals", {})
    intervals = {key: f"{low:+.1f} to {high:+.1f}" for key, (low, high) in ends.items()}
    return [
        Row(name, results[key], results["untrained"][key], intervals.get(key, ""))
        for key, name in SCORE_NAMES.items()
        if results.get(key) is not None
    ]


def verdict(results: Results) -> str:
    if results["collapsed"]:
        return (
            "Training collapsed: the network gives nearly the same output for every image. Raise "
            "method.momentum, lower optimizer.learning_rate, or use heads with batch norm."
        )
    if results["knn_top1"] is None:
        return "Without labels there are no scores. Judge by the nearest neighbours in the report."
    if not results["step"]:
        return "Nothing was trained: these are the scores of the starting weights."
    if results.get("blend") == 0:
        return "Neither better nor worse: the encoder is the model that the run started from."
    if "verdict" not in results:
        return "For a verdict, score the run again with mvmoco eval."
    start = "the starting weights" if results["pretrained"] else "the untrained network"
    rose, fell = (
        " and ".join(SCORE_NAMES[key] for key in keys)
        for keys in clear_changes(results["gain_intervals"])
    )
    if results["verdict"] == BETTER:
        return f"Better than {start}, in {rose}."
    if results["verdict"] == WORSE:
        return f"Worse than {start}, in {fell}. To embed or export with that instead, add --step 0."
    cause = f"{rose} rose, but {fell} fell" if rose else "the gains' intervals include zero"
    return f"Too close to tell from {start}: {cause}."


def summarise(results: Results) -> str:
    title, table = f"{results['data']}, step {results['step']}", rows(results)
    width = max(24, len(title))
    heading = f"{'trained':>9}{baseline_name(results):>11}{'gain':>8}"
    lines = [f"{title:<{width}}{heading}{'   95% interval' * any(row.interval for row in table)}"]
    for name, trained, start, interval in table:
        beside = "" if start is None else f"{start:>11.1f}{trained - start:>+8.1f}"
        lines.append(f"{name:<{width}}{trained:>9.1f}{beside}   {interval}".rstrip())
    if "protocol" not in results:
        lines += [_circumstances(results), *_about_the_blend(results), verdict(results)]
    return "\n".join(lines)


def _about_the_blend(results: Results) -> list[str]:
    blend = results.get("blend", 1)
    kept = f"The encoder keeps {blend:.0%} of what training changed. encoder.blend=1 keeps all."
    return [kept] * (blend != 1)


def _circumstances(results: Results) -> str:
    size, at_start = results["size"], results["untrained"]["size"]
    text = f"Scored at {size} pixels{f', and the start at {at_start}' * (at_start != size)}"
    if results["neighbours"] is None:
        return f"{text}."
    return (
        f"{text}, with {results['neighbours']} voting in kNN. "
        f"The majority class scores {results['majority_top1']:.1f}."
    )
