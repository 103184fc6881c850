"""Putting the command's arguments in an order that Hydra's parser takes."""

from itertools import pairwise

_TAKE_A_VALUE = "--cfg -c --package -p --config-path -cp --config-name -cn --config-dir -cd --experimental-rerun"
_MAY_TAKE_A_VALUE = "--info -i"


def gather_overrides(arguments: list[str]) -> list[str]:
    """Move the overrides before the flags. Hydra's parser takes only one unbroken run of overrides."""
    overrides: list[str] = []
    flags: list[str] = []
    for before, argument in pairwise(["", *arguments]):
        is_value = before in _TAKE_A_VALUE.split() or (before in _MAY_TAKE_A_VALUE.split() and "=" not in argument)
        (flags if argument.startswith("-") or is_value else overrides).append(argument)
    return [*overrides, *flags]
