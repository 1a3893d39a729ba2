import shutil
from html.parser import HTMLParser

import pytest

from mvmoco_jax.cli.commands import main
from mvmoco_jax.report.pictures import axis_limits
from tests.support import results


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def pictures(self, alt):
        return [each for tag, each in self.tags if tag == "img" and alt in each["alt"]]


def test_the_page_stands_alone_and_names_stay_text(streamed, tmp_path):
    assert main(["report", str(streamed[0]), "--out", str(tmp_path / "new/page.html")]) == 0
    page = Page(tmp_path / "new/page.html")
    assert all(each["src"].startswith("data:image/") for _, each in page.tags if "src" in each)
    assert not {"link", "a"} & {tag for tag, _ in page.tags}
    assert [tag for tag, _ in page.tags].count("script") == 2  # the run's data, and ours
    for text in ("<b>&amp;/<script>.jpg", "$ü$ 猫", f"{results(streamed[0])['knn_top1']:.1f}"):
        assert text in page.text
    counts = [len(page.pictures(alt)) for alt in ("by epoch", "view ", "patch", ".png")]
    assert counts == [4, 4 * 2, 4 * 4, 4]


@pytest.mark.parametrize(
    ("values", "are_percent", "least"), [([97.0, 97.1], True, 20), ([5.0, 5.01], False, 2.5)]
)
def test_a_small_change_looks_small(values, are_percent, least):
    low, high = axis_limits(values, are_percent)
    assert low <= values[0] < values[1] <= high <= 101
    assert high - low >= least


def test_several_runs_of_which_one_has_only_begun(streamed, tmp_path, monkeypatch):
    begun = shutil.copytree(streamed[0], tmp_path / "begun")
    shutil.rmtree(begun / "checkpoints")
    (begun / "results.json").unlink()
    first = (begun / "metrics.jsonl").read_text().splitlines()[0]
    (begun / "metrics.jsonl").write_text(f'{first}\n{{"step": 2, "lo')
    monkeypatch.chdir(tmp_path)
    assert main(["report", "begun", str(streamed[0])]) == 0
    text = Page(tmp_path / "report.html").text
    for fact in ("1 of 6", "6 of 6", "in progress", "no checkpoint yet"):
        assert fact in text
