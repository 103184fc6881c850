"""From the config that Hydra has composed to settings."""

from collections.abc import Collection, Iterable
from typing import Any

from ..errors import WordtableError, cause
from ..settings.declare import build
from ..settings.schema import Settings


def list_typed_keys(overrides: Iterable[str]) -> set[str]:
    """List the keys that overrides set, also inside a mapping such as `window={size:64}`."""
    from hydra.core.override_parser.overrides_parser import OverridesParser

    keys = set()
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        keys.add(override.key_or_group)
        value = override.value()
        if isinstance(value, dict):
            keys.update(f"{override.key_or_group}.{name}" for name in value)
    return keys | {".".join(key.split(".")[:2]) for key in keys}


def build_settings(config: Any, typed: Collection[str]) -> Settings:
    """Turn a composed config into settings. `???` marks a missing value in a file, and is text where it was typed."""
    from omegaconf import OmegaConf
    from omegaconf.errors import InterpolationResolutionError

    try:
        values = OmegaConf.to_container(config, resolve=True)
    except InterpolationResolutionError as error:
        raise explain_interpolation(error) from None
    for key in sorted(OmegaConf.missing_keys(config)):
        without_index, _, _ = key.partition("[")
        if without_index not in typed:
            raise WordtableError(f"{key} is ??? in a config file, and so must be given, as in {key}=VALUE.")
    assert isinstance(values, dict)
    values.pop("vars", None)  # they have been filled in wherever they are used
    return build(Settings, values)


def explain_interpolation(error: Any) -> WordtableError:
    key = error.full_key or "a value"
    return WordtableError(
        f"The ${{...}} in {key} is an interpolation, and cannot be filled in: {cause(error)}.\n"
        "For the characters themselves, write \\${ in place of ${."
    )
