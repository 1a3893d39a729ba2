"""The wheel, away from the checkout."""

import shutil
import subprocess
import sys
import zipfile

from tests.support import ROOT


def test_the_wheel_has_every_module_and_finds_its_configs(tmp_path):
    litter = shutil.ignore_patterns(".*", "build", "runs", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=litter)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True)
    (wheel,) = tmp_path.glob("*.whl")
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)

    modules = {path.relative_to(ROOT) for path in ROOT.glob("mvmoco_jax/**/*.py")}
    configs = {"mvmoco_jax" / path.relative_to(ROOT) for path in ROOT.glob("configs/**/*.py")}
    assert {path.relative_to(site) for path in site.rglob("*.py")} == modules | configs
    assert (site / "mvmoco_jax/report/page.html").exists()
    (entry_points,) = site.glob("*.dist-info/entry_points.txt")
    assert "mvmoco = mvmoco_jax.cli:console_script" in entry_points.read_text()

    use = (
        "from mvmoco_jax.config import files as f; print(f.locate('configs/cifar100.py')[0].parent)"
    )
    use += "; f.load_config('cifar100')"
    shipped = subprocess.check_output([sys.executable, "-c", use], cwd=site, text=True)
    assert shipped.strip() == str(site / "mvmoco_jax/configs")
