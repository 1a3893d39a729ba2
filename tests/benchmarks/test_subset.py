import pytest

from benchmarks.subset import write_subset
from mvmoco_jax import UserError
from mvmoco_jax.data.sources import load_dataset
from tests.support import SHARED, write_cifar


@pytest.mark.shared
@pytest.mark.parametrize("name", ["cifar10", "cifar100"])
def test_it_names_exactly_the_images_that_were_scored(name, tmp_path):
    written = write_subset(name, source := str(SHARED / "data"), tmp_path)
    assert load_dataset(str(written), name).fingerprint == load_dataset(source, name).fingerprint


def test_other_images_are_refused(tmp_path):
    with pytest.raises(UserError, match="not all of CIFAR-10"):
        write_subset("cifar10", str(write_cifar(tmp_path)), tmp_path / "subset")
    assert not (tmp_path / "subset").exists()
