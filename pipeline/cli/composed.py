"""From the config that Hydra has composed to settings."""

from collections.abc import Collection, Iterable
from typing import Any

from ..errors import Suggestion, WordtableError, cause
from ..settings.declare import build, list_texts
from ..settings.schema import Settings

_EXCLUDE_KEYS = "hydra.job.config.override_dirname.exclude_keys"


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

    unresolved: Any = OmegaConf.to_container(config)
    for key, text in sorted(list_texts(unresolved)):  # OmegaConf.missing_keys fails on a value that refers to one
        if text == "???" and key not in typed:
            raise WordtableError(f"{key} is ??? in a config file, and so must be given, as in {key}=VALUE.")
    has_unset_pooling = unresolved.get("pooling", "") is None
    if has_unset_pooling:  # so that ${pooling} in a path is filled in with the default for words
        config = OmegaConf.merge(config, {"pooling": "mean"})
    try:
        values: Any = OmegaConf.to_container(config, resolve=True)
    except InterpolationResolutionError as error:
        raise explain_interpolation(error) from None
    if has_unset_pooling:
        del values["pooling"]
    values.pop("vars", None)  # they have been filled in wherever they are used
    return build(Settings, values)


def explain_interpolation(error: Any) -> WordtableError:
    key = error.full_key or "a value"
    if excluded := _list_keys_to_exclude():
        return WordtableError(
            f"{key} contains hydra:job.override_dirname, which in turn is made from the overrides that contain it.",
            suggestions=[Suggestion("To leave those out of the name", {_EXCLUDE_KEYS: excluded})],
        )
    return WordtableError(
        f"The ${{...}} in {key} is an interpolation, and cannot be filled in: {cause(error)}.\n"
        "For the characters themselves, write \\${ in place of ${."
    )


def _list_keys_to_exclude() -> list[str]:
    """List all keys that the job's override_dirname has to leave out, if it now contains itself."""
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf

    if not HydraConfig.initialized():
        return []
    hydra: Any = OmegaConf.to_container(HydraConfig.get())
    excluded = hydra["job"]["config"]["override_dirname"]["exclude_keys"]
    looping = list_typed_keys(one for one in hydra["overrides"]["task"] if "job.override_dirname}" in one)
    return [*excluded, *sorted(looping - set(excluded))] if looping - set(excluded) else []
