"""Which parameters of a pasted module receive its slot's arguments."""

import pytest

from fbrt_bench.errors import BadInputError
from fbrt_bench.models.parts import build_part
from fbrt_bench.spec.code import read_code
from fbrt_bench.spec.slots import Part

MODULE = """
import torch

class Pasted(torch.nn.Module):
    def __init__(self, {parameters}):
        super().__init__()
        self.received = {{k: v for k, v in locals().items() if k not in ("self", "__class__")}}

    def forward(self, x):
        return x
"""


def build_pasted(directory, slot, parameters, **options):
    (directory / "pasted.py").write_text(MODULE.format(parameters=parameters))
    part = Part(read_code(f"{directory}/pasted.py:Pasted").trusted(), tuple(options.items()))
    return build_part(slot, part, *((64, 3) if slot == "block" else (64,)))


@pytest.mark.parametrize(
    ("slot", "parameters", "options", "expected"),
    [
        ("attention", "e_lambda=1e-4", {}, {"e_lambda": 1e-4}),
        ("attention", "e_lambda=1e-4", {"e_lambda": 0.5}, {"e_lambda": 0.5}),
        ("attention", "kernel_size=7", {}, {"kernel_size": 7}),
        ("attention", "kernel_size", {"kernel_size": 3}, {"kernel_size": 3}),
        ("attention", "channel_first=True", {}, {"channel_first": True}),
        ("attention", "dim=1", {}, {"dim": 1}),
        ("attention", "", {}, {}),
        ("attention", "anything", {}, {"anything": 64}),
        ("attention", "channel=512, reduction=16", {}, {"channel": 64, "reduction": 16}),
        ("attention", "channels=None, e_lambda=1e-4", {}, {"channels": 64, "e_lambda": 1e-4}),
        ("attention", "eps=0.1, in_planes=8", {}, {"eps": 0.1, "in_planes": 64}),
        ("attention", "*args", {}, {"args": (64,)}),
        ("block", "c1, reduction=16", {}, {"c1": 64, "reduction": 16}),
        ("block", "c1, stage=1", {}, {"c1": 64, "stage": 3}),
        ("block", "width, index", {}, {"width": 64, "index": 3}),
    ],
)
def test_an_option_never_receives_an_argument(tmp_path, slot, parameters, options, expected):
    assert build_pasted(tmp_path, slot, parameters, **options).received == expected


def test_a_required_option_that_is_not_given_is_refused(tmp_path):
    with pytest.raises(BadInputError, match="`kernel_size` of Pasted would receive the channel"):
        build_pasted(tmp_path, "attention", "kernel_size")
