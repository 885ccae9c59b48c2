"""The part of any config that concerns writers, checked in full before anything is made."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from writers.checks import one_of, whole_number
from writers.config.defaults import BUILT_IN_BACKENDS, get_cfg
from writers.config.merge import merge
from writers.config.parse import ConfigError
from writers.config.rules import lower_keys, read_rules
from writers.events.names import check_definition
from writers.registry import added_backends
from writers.rules import Rule

_METRIC_KEYS = ("match", "reduce", "axis", "across_ranks")


@dataclass(frozen=True)
class Section:
    """One back end's settings."""

    name: str
    period: int
    window: int
    rules: list[tuple[Rule, Rule]] | None  # None means the back end's default
    options: dict[str, Any]


class Settings:
    """Takes a yacs config, an OmegaConf one, or a plain mapping."""

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        if not isinstance(cfg, Mapping):
            raise TypeError(f"the config must be a yacs CfgNode or a mapping, not {cfg!r}")
        self.source = cfg
        self.cfg = get_cfg()
        merge(self.cfg, {key: plain(look_up(cfg, key)) for key in ("WRITERS", "WANDB")})
        section = self.cfg.WRITERS
        self.output_dir = look_up(cfg, "OUTPUT_DIR") or look_up(cfg, "train", "output_dir")
        self.max_iter = look_up(cfg, "SOLVER", "MAX_ITER") or look_up(cfg, "train", "max_iter")
        with config_errors():
            self.period = whole_number("WRITERS.PERIOD", section.PERIOD)
            self.window = whole_number("WRITERS.WINDOW", section.WINDOW)
            self.max_backlog_mb = whole_number("WRITERS.MAX_BACKLOG_MB", section.MAX_BACKLOG_MB)
            names = dict.fromkeys(str(name).lower() for name in section.BACKENDS)
            self.backends = [self.backend(name) for name in names]
            self.monitors = _check_monitors(section.MONITORS)
        with config_errors("WRITERS.METRICS: "):
            self.metrics = [_metric(spec) for spec in section.METRICS or ()]

    def backend(self, name: str, asked_by: str = "WRITERS.BACKENDS") -> Section:
        known = [*BUILT_IN_BACKENDS, *added_backends()]
        where = f"WRITERS.{one_of(asked_by, name, known).upper()}"
        shared = self.cfg.WRITERS
        own = {key: value for key, value in shared[name.upper()].items() if value is not None}
        rules_key = f"{where}.RULES" if "RULES" in own else "WRITERS.RULES"
        rules = own.pop("RULES", shared.RULES)
        return Section(
            name,
            whole_number(f"{where}.PERIOD", own.pop("PERIOD", self.period)),
            whole_number(f"{where}.WINDOW", own.pop("WINDOW", self.window)),
            None if rules is None else read_rules(rules, rules_key),
            {key.lower(): plain(value) for key, value in own.items()},
        )

    def rules(self) -> list[tuple[Rule, Rule]] | None:
        """Those for all back ends, if there are any."""
        rules = self.cfg.WRITERS.RULES
        return None if rules is None else read_rules(rules, "WRITERS.RULES")

    def uses(self, name: str) -> bool:
        return any(backend.name == name for backend in self.backends)

    def folder(self) -> str:
        if not self.output_dir:
            raise ConfigError("OUTPUT_DIR is not set; name the folder for the run's files")
        return str(self.output_dir)


@contextmanager
def config_errors(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{prefix}{error}") from None


def look_up(cfg: Any, *path: str) -> Any:
    """The value at a path of keys in any case, or None."""
    for part in path:
        keys = [key for key in cfg if str(key).lower() == part.lower()] if cfg else []
        if not keys or not isinstance(cfg, Mapping):
            return None
        cfg = cfg[part if part in keys else keys[0]]
    return cfg


def plain(value: Any) -> Any:
    """A copy in dicts and lists."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        return [plain(item) for item in value]
    return value


def _check_monitors(monitors: Any) -> Any:
    for key, value in monitors.items():
        where = f"WRITERS.MONITORS.{key}"
        if key.endswith(("_PERIOD", "_BATCHES")):
            whole_number(where, value, 0 if key.endswith("_PERIOD") else 1)
        elif isinstance(value, float) and not value > 0:
            raise ValueError(f"{where} must be above 0, not {value}")
    return monitors


def _metric(spec: Any) -> dict[str, Any]:
    fields = lower_keys(spec, _METRIC_KEYS, '{match: "*_count", reduce: sum}')
    if "match" not in fields:
        raise ValueError(f"{fields} has no 'match'; add the glob of names that it is for")
    arguments: dict[str, Any] = {key: fields.get(key) for key in _METRIC_KEYS[1:]}
    arguments["pattern"] = fields["match"]
    check_definition(**arguments)
    return arguments
