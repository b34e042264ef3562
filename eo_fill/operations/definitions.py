"""Which keys of a project file define a version, and the copy of them that each version keeps."""

from typing import Any

import tomli_w

from eo_fill.config.layers import LayerConfig, SourceConfig
from eo_fill.config.project import Project
from eo_fill.core.files import digest_of
from eo_fill.sources.protocol import public

# A layer's keys that may change within a version, since they leave its values' meaning alone.
SUPPLY_KEYS = {
    *("then", "skip", "accept", "wayback"),
    *("storage_options", "request_interval", "timeout"),
}
NAMING_KEYS = {"long_name", "standard_name", "credit"}


def _definition(project: Project) -> dict[str, str]:
    """Every key that decides what the archive or a model holds. As text, since NaN != NaN."""
    tables = {"grid": project.grid.model_dump(), "model": project.model.model_dump()}
    for name, layer in project.layers.items():
        keys = layer.model_dump(exclude=SUPPLY_KEYS | NAMING_KEYS)
        tables[f"layers.{name}"] = keys | {"source": public(layer.source)}
    return {
        f"{table}.{key}": repr(value)
        for table, keys in tables.items()
        for key, value in keys.items()
    }


def data_digest(project: Project) -> str:
    """Changes with any key that decides what an ingest stores."""
    return digest_of({k: v for k, v in _definition(project).items() if not is_of_model(k)})


def is_of_model(key: str) -> bool:
    """Whether a key leaves the archive as it is."""
    return key.startswith("model.") or key.split(".")[2:] == ["predictors"]


def changed_keys(old: Project, new: Project) -> list[str]:
    """The keys whose change calls for a new version. An added or removed layer counts as one."""
    before, after = _definition(old), _definition(new)
    layers = {f"layers.{name}" for name in old.layers.keys() ^ new.layers.keys()}
    return sorted(layers | {key for key in before.keys() & after if before[key] != after[key]})


def changed_layers(old: Project, new: Project, ignoring: tuple[str, ...] = ()) -> set[str]:
    """The layers of both whose values are defined otherwise, by keys other than those ignored."""
    keys = [key.split(".") for key in changed_keys(old, new)]
    if any(table == "grid" for table, *_ in keys):
        return old.layers.keys() & new.layers.keys()
    return {
        key[1] for key in keys if len(key) == 3 and key[2] not in ("role", "predictors", *ignoring)
    }


def copy_of_settings(project: Project) -> str:
    """[grid], [model] and [layers] as TOML, with nothing that could be a credential."""

    def table(source: SourceConfig) -> dict[str, Any]:
        keys = source.model_dump(exclude_defaults=True, exclude={"then", "storage_options"})
        options = {
            key: public(value) if isinstance(value, str) else value
            for key, value in source.storage_options.items()
            if isinstance(value, bool) or key == "endpoint_url"
        }
        later = [table(other) for other in source.then] if isinstance(source, LayerConfig) else []
        optional = {"storage_options": options, "then": later}
        return keys | {"source": public(source.source)} | {k: v for k, v in optional.items() if v}

    return tomli_w.dumps(
        {
            "grid": project.grid.model_dump(exclude_defaults=True),
            "model": project.model.model_dump(exclude_defaults=True),
            "layers": {name: table(layer) for name, layer in project.layers.items()},
        }
    )


def defined_by(copy: Project, project: Project) -> Project:
    """`project` with the grid, model and layers of a version's copy.

    A layer that both define alike follows the project file in all else. Any other takes only
    `accept` from it, and the credentials for the addresses that it still names.
    """
    changed = changed_layers(copy, project)
    known = [source for layer in project.layers.values() for source in layer.chain]

    def with_credentials[Config: SourceConfig](
        source: Config, preferred: tuple[SourceConfig, ...]
    ) -> Config:
        for other in (*preferred, *known):
            if public(other.source) == public(source.source):
                keys = {"source": other.source, "storage_options": other.storage_options}
                return source.model_copy(update=keys)
        return source

    layers = {}
    for name, layer in copy.layers.items():
        live = project.layers.get(name)
        if live and name not in changed:
            layers[name] = live.model_copy(
                update={"role": layer.role, "predictors": layer.predictors}
            )
        else:
            chain = live.chain if live else ()
            later = tuple(with_credentials(source, chain) for source in layer.then)
            keys = {"then": later, "accept": live.accept if live else ()}
            layers[name] = with_credentials(layer, chain).model_copy(update=keys)
    return project.model_copy(update={"grid": copy.grid, "model": copy.model, "layers": layers})
