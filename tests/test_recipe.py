import pytest

from pickrank import InputError
from pickrank.recipe import make_recipe, read_recipe


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "key", "value"), [("daily", "position_bias", "auto"), ("pairwise", "loss", "robust")]
)
def test_a_recipe_changes_the_default(name, key, value, pytestconfig):
    recipe = make_recipe(read_recipe(pytestconfig.rootpath / f"jobs/{name}.yaml"))
    assert recipe != make_recipe({})
    assert getattr(recipe, key) == value


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"learning_rat": 1}, "unknown key 'learning_rat'; did you mean 'learning_rate'"),
        ({"loss": "Sigmod"}, "loss cannot be 'Sigmod'; did you mean 'sigmoid'"),
        ({"beta": -1}, "beta cannot be -1: it should be greater than 0"),
        ({"beta": "nan"}, "beta cannot be 'nan'"),
        ({"epochs": [1]}, "epochs takes one value"),
        ({"label_smoothing": 0.1}, "label_smoothing does nothing to listwise"),
    ],
)
def test_a_wrong_recipe_suggests_the_right_one(keys, message):
    with pytest.raises(InputError, match=message):
        make_recipe(keys)
