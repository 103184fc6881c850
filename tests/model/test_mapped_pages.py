"""Giving back the pages of a weight file."""

import sys

import psutil
import pytest
import torch
from safetensors.torch import load_file, save_file

from wordtable.model.mapped_pages import MappedPages

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="pages are given back only on Linux")


@pytest.fixture
def path(tmp_path):
    save_file({"weight": torch.ones(1 << 20)}, tmp_path / "a model.safetensors")
    return tmp_path / "a model.safetensors"


def resident(path):
    return sum(mapping.rss for mapping in psutil.Process().memory_maps() if mapping.path == str(path))


def test_pages_that_were_read_are_given_back_and_read_again(path):
    weight = load_file(path)["weight"]
    assert weight.sum() == len(weight)
    assert resident(path) >= weight.nbytes
    MappedPages([path]).count(weight.nbytes)
    assert resident(path) == 0
    assert weight.sum() == len(weight)


def test_a_weight_that_was_changed_in_memory_is_kept(path):
    weight = load_file(path)["weight"]
    weight[500_000] = 7
    MappedPages([path]).release()
    assert weight[500_000] == 7
