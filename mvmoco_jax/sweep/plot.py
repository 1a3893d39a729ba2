"""A sweep's scores as a picture: a row for each cell, and a panel for each score."""

import io

from mvmoco_jax.evaluate.summary import SCORE_NAMES
from mvmoco_jax.sweep.table import Table, deviation, mean, values
from mvmoco_jax.terminal import printable

_MOST_ROWS = 200  # more would be unreadable, and slow to draw


def plot(table: Table) -> bytes:
    from matplotlib.figure import Figure  # slow to import

    scores, best = table.scores, table.cells
    if len(best) > _MOST_ROWS:
        order = sorted(best, key=lambda labels: -(mean(values(best[labels], scores[0])) or 0))
        best = {labels: best[labels] for labels in order[:_MOST_ROWS]}
    size = (2.5 + 3 * len(scores), 1.3 + 0.3 * len(best))
    figure, content = Figure(figsize=size, layout="constrained"), io.BytesIO()
    panels = figure.subplots(ncols=len(scores), sharey=True, squeeze=False)[0]
    for panel, score in zip(panels, scores, strict=True):
        for row, cell in enumerate(best.values()):
            if found := values(cell, score):
                panel.errorbar(mean(found), row, xerr=deviation(found), fmt="o", color="#4269d0")
                panel.plot(found, [row] * len(found), "|", color="#444444", zorder=3)
        panel.set_xlabel(SCORE_NAMES[score])
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    names = [printable(" ".join(", ".join(labels).split()))[:60] for labels in best]
    panels[0].set_yticks(range(len(best)), names, parse_math=False)
    panels[0].set_ylim(len(best) - 0.5, -0.5)
    title = f"{', '.join(table.axes) or 'one cell'}: mean, deviation and each seed"
    figure.suptitle(title, fontsize="medium", parse_math=False)
    figure.savefig(content, format="png", dpi=130)
    return content.getvalue()
