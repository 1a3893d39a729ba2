"""The page in a real browser, with names that would run if they were markup."""

import shutil

import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from mvmoco_jax import load_encoder
from mvmoco_jax.cli.commands import main
from mvmoco_jax.report import page as report
from tests.support import TINY, flags, write_pictures

pytestmark = pytest.mark.browser

HOSTILE = ["<img src=x onerror=alert(1)>", "'\"><script>alert(1)<", "<!-- {{ 7 }}"]


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page, trouble = browser.new_page(offline=True), []
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", trouble.append)
        page.on("console", lambda line: trouble.append(line.text))
        yield page
        browser.close()
    assert trouble == []


def test_it_can_be_explored(page, tmp_path, monkeypatch):
    classes = [*HOSTILE, *(f"class {i}" for i in range(42))]
    pictures, run = write_pictures(tmp_path / "set", classes, each=3), tmp_path / "run"
    closing = pictures / HOSTILE[1] / "script>"  # together they spell </script>
    closing.mkdir()
    for file in list(closing.parent.glob("*.png")):
        file.rename(closing / file.name)
    fields = {"data.path": pictures, "data.labels": "folders", "model.backbone": "resnet10"}
    options = flags(TINY | fields | {"epochs": 1})
    assert main(["train", "--config=folder", *options, f"--workdir={run}"]) == 0
    other = write_pictures(tmp_path / "elsewhere", "ab", each=10)
    assert main(["eval", str(run), f"--data={other}"]) == 0
    monkeypatch.setattr(report, "_SAMPLE_BYTES", 250_000)
    assert main(["report", str(run)]) == 0
    page.goto((run / "report.html").as_uri())
    for text in ("45 classes", "Commonest mistakes", "elsewhere"):
        assert text in page.inner_text("body")
    assert len(page.text_content("script[type]")) < 250_000

    points = page.locator(".map img")
    names = [point.get_attribute("alt") for point in points.all()]
    width = page.locator(".map").bounding_box()["width"]
    page.fill("input", "2")
    assert page.locator(".map").bounding_box()["width"] == pytest.approx(4 * width, rel=0.05)
    page.select_option("select", label=HOSTILE[1])
    shown = page.locator(".map img:visible")
    assert shown.count() == sum(name.startswith(HOSTILE[1]) for name in names) > 0

    name = shown.last.get_attribute("alt")
    shown.last.click()
    own, after, before = page.locator("dialog section").all()
    assert own.inner_text().split("\n\n")[-1].strip() == name
    assert "</script>" in name
    for side, step in ((after, None), (before, 0)):
        vectors = load_encoder(run, step)([pictures / each for each in names])
        nearest = np.argsort(-cosine_similarity(vectors)[names.index(name)])[1]
        assert side.locator("img").first.get_attribute("alt") == names[nearest]
    page.keyboard.press("Escape")
    assert not page.locator("dialog").is_visible()
