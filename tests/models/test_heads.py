import jax
import numpy as np
import pytest

from mvmoco_jax.models.heads import Head, parse_head


def test_a_head_has_the_layers_that_its_text_names():
    head = Head(parse_head("same bias bn relu,  32 bn_plain"))
    variables = head.init(jax.random.key(0), np.zeros((2, 400)), train=True)
    assert jax.tree.map(np.shape, variables["params"]) == {
        "fc0": {"kernel": (400, 400), "bias": (400,)},
        "bn0": {"scale": (400,), "bias": (400,)},
        "fc1": {"kernel": (400, 32)},
    }
    assert set(variables["batch_stats"]) == {"bn0", "bn1"}
    for values in variables["params"]["fc0"].values():  # uniform in ±1/√400
        assert np.abs(values).max() <= 0.05
        assert values.std() == pytest.approx(0.05 / 3**0.5, rel=0.1)


@pytest.mark.parametrize("text", ["bias", "0", "8 relu bn", "8 gelu", "8,", "8 bn bn_plain"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="not a layer"):
        parse_head(text)
