import json
import shutil

import pytest
import safetensors.torch
import torch

import synthetic
from pickrank import InputError, Ranker
from pickrank.recipe import Recipe
from pickrank.stored.bundle import load_bundle, save_bundle


@pytest.fixture
def folder(bundle_folder, tmp_path):
    return shutil.copytree(bundle_folder, tmp_path / "copy")


def test_a_bundle_comes_back_whole(model, folder):
    assert sorted(path.name for path in folder.iterdir()) == ["bundle.json", "weights.safetensors"]
    assert synthetic.digest_of(load_bundle(folder)) == synthetic.digest_of(model)


def test_a_newer_format_is_refused(folder):
    manifest = json.loads((folder / "bundle.json").read_text())
    (folder / "bundle.json").write_text(json.dumps(manifest | {"format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*upgrade pickrank"):
        Ranker.load(folder)


def test_a_nan_weight_is_refused(folder):
    tensors = safetensors.torch.load((folder / "weights.safetensors").read_bytes())
    tensors["heads.policies.2.rank_mlp.0.bias"][3] = torch.nan
    safetensors.torch.save_file(tensors, folder / "weights.safetensors")
    with pytest.raises(InputError, match=r"rank_mlp\.0\.bias holds a NaN"):
        Ranker.load(folder)


def test_weights_with_one_wrong_bit_are_refused(folder):
    tensors = safetensors.torch.load((folder / "weights.safetensors").read_bytes())
    tensors["heads.policies.2.rank_mlp.0.bias"].view(torch.int32)[3] ^= 1
    safetensors.torch.save_file(tensors, folder / "weights.safetensors")
    with pytest.raises(InputError, match=r"is damaged .its checksum differs"):
        Ranker.load(folder)


@pytest.mark.parametrize("name", ["bundle.json", "weights.safetensors"])
def test_a_file_cut_short_is_refused(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:100])
    with pytest.raises(InputError, match=f"{name}: is .*damaged"):
        Ranker.load(folder)


def test_saving_overwrites_nothing(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        save_bundle(model, tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_recipe_with_a_key_less_and_a_key_more_is_read(folder):
    manifest = json.loads((folder / "bundle.json").read_text())
    del manifest["recipe"]["ema"]
    manifest["recipe"]["added_later"] = True
    (folder / "bundle.json").write_text(json.dumps(manifest))
    recipe = load_bundle(folder).manifest.recipe
    assert recipe.ema == Recipe().ema
    assert recipe.hidden_dim == synthetic.SMALL["hidden_dim"]
