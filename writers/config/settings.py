"""The part of any config that concerns writers, checked in full before anything is made."""

import os
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from yacs.config import CfgNode

from writers.checks import ConfigError, one_of, whole_number
from writers.config.defaults import BUILT_IN_BACKENDS, WRITERS, get_cfg
from writers.config.forms import (
    SECTIONS,
    as_data,
    as_mapping,
    is_from_yacs,
    look_up,
    our_sections,
    plain,
    turns_wandb_off,
    users_part,
)
from writers.config.merge import BOOLS, merge
from writers.config.rules import lower_keys, read_rules
from writers.events.media.image import MAX_BATCH
from writers.events.names import check_definition
from writers.masking import MASK, mask_config
from writers.record import launched
from writers.registry import added_backends
from writers.rules import Rule
from writers.run.notifier import check_urls
from writers.urls import as_url, local_path, url_of

_WANDB_VARIABLES = ("PROJECT", "NAME", "RUN_ID", "RUN_GROUP", "JOB_TYPE", "TAGS", "SWEEP_ID")
_MOST = {"ERROR_IMAGES": MAX_BATCH, "ERROR_IOU": 1}
_METRIC_KEYS = ("match", "reduce", "axis", "across_ranks", "best", "dashboards")


@dataclass(frozen=True)
class Section:
    """One back end's settings."""

    name: str
    period: int
    window: int
    rules: list[tuple[Rule, Rule]] | None  # None means the back end's default
    options: dict[str, Any]


class Settings:
    """Takes any kind of config that `as_mapping` does.

    Args:
        before, after: settings that apply under the config's own, and over them.
        output_dir: the run's folder, whatever the config says.
    """

    def __init__(
        self,
        cfg: Any,
        before: Mapping[str, Any] | None = None,
        after: Mapping[str, Any] | None = None,
        output_dir: str | None = None,
    ) -> None:
        self.is_yacs = isinstance(cfg, CfgNode)
        self.backend_options: Mapping[str, dict[str, Any]] = {}  # a front end's, by back end
        self.labels: dict[str, Any] = {}  # the run's tags and notes
        self.may_only_score = False  # and then the run keeps the config that it has
        self.unshared: set[str] = set()  # back ends whose runs the user's code can't be using
        self.source = as_mapping(cfg)
        self.cfg = get_cfg()
        for layer in (before or {}, ours := our_sections(cfg), after or {}):
            merge(self.cfg, layer)
        names = self.cfg.WRITERS.BACKENDS
        is_named = "WRITERS.BACKENDS" in (after or {}) or _names_backends(cfg, ours)
        if not is_named and "json" in names and _asks_for_wandb(self.source, ours):
            self.cfg.WRITERS.BACKENDS = [*names, "wandb"]
        cfg, section = self.source, self.cfg.WRITERS
        if launch := launched.options():
            section.BACKENDS = [*dict.fromkeys([*section.BACKENDS, *launch["to"], "record"])]
        self.notify = check_urls("WRITERS.NOTIFY", section.NOTIFY)
        self.notifies = bool(self.notify or launched.urls())
        if turns_wandb_off(cfg):
            section.BACKENDS = [name for name in section.BACKENDS if str(name).lower() != "wandb"]
        self._typed_dir = (
            output_dir or look_up(cfg, "OUTPUT_DIR") or look_up(cfg, "train", "output_dir")
        )
        with config_errors():
            self.output_dir = (
                str(local_path(url)) if (url := as_url(self._typed_dir)) else self._typed_dir
            )
            self.mirror = _mirror_among(section.BACKENDS, url_of(Path(self.output_dir or "")))
        if self.output_dir and not (self.mirror or url_of(Path(self.output_dir))):
            self.mirror = launched.mirror_for(Path(self.output_dir).expanduser())
        if self.mirror or url_of(Path(self.output_dir or "")):
            section.BACKENDS = [*dict.fromkeys([*section.BACKENDS, "record"])]
        self.saved = cfg  # with the run
        if output_dir:
            ours = {key: as_data(self.cfg[key]) for key in SECTIONS}
            self.saved = cfg | {"OUTPUT_DIR": as_data(output_dir)}
            self.saved |= {k: v for k, v in ours.items() if isinstance(cfg.get(k, v), dict)}
        self.max_iter = look_up(cfg, "SOLVER", "MAX_ITER") or look_up(cfg, "train", "max_iter")
        with config_errors():
            self.period = whole_number("WRITERS.PERIOD", section.PERIOD)
            self.window = whole_number("WRITERS.WINDOW", section.WINDOW)
            self.max_backlog_mb = whole_number("WRITERS.MAX_BACKLOG_MB", section.MAX_BACKLOG_MB)
            distinct = dict.fromkeys(
                str(name).lower() for name in section.BACKENDS if not as_url(name)
            )
            self.backends = [self.backend(name) for name in distinct]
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

    def keep(self, stored: Mapping[str, Any]) -> None:
        """At a resume that is given no config, the run keeps the one that it has."""
        self.source = users_part(stored)
        self.is_yacs = is_from_yacs(stored)
        self.saved = self.source | self.saved

    def shown(self) -> dict[str, Any]:
        """The part of the config that dashboards show, with no secret."""
        return mask_config(self._chosen())

    def _chosen(self) -> dict[str, Any]:
        sections = self.cfg.WANDB.CONFIG_SECTIONS
        if (excluded := self.cfg.WANDB.CONFIG_EXCLUDE_KEYS) is not None:
            unwanted = {key.lower() for key in excluded}
            return {k: value for k, value in self.saved.items() if str(k).lower() not in unwanted}
        if sections is None and not self.is_yacs:
            return users_part(self.source)
        with config_errors("WANDB: "):
            for name in sections or ():
                one_of("CONFIG_SECTIONS", name.upper(), [str(key).upper() for key in self.saved])
        names = ("model", "solver") if sections is None else sections
        found = {name.lower(): look_up(self.saved, name) for name in names}
        return {name: value for name, value in found.items() if value is not None}

    def monitors_that_are_on(self, but: Collection[str] = ()) -> str:
        on = [key for key, value in self.monitors.items() if key.endswith("_PERIOD") and value]
        on += [key for key, value in self.monitors.items() if value is True]
        return ", ".join(f"WRITERS.MONITORS.{key}" for key in on if key not in but)

    def uses(self, name: str) -> bool:
        return any(backend.name == name for backend in self.backends)

    def folder(self) -> str:
        if not self.output_dir:
            raise ConfigError("OUTPUT_DIR is not set; name the folder for the run's files")
        return str(self.output_dir)

    def folder_as_typed(self) -> str:
        """In the user's own words, while those still name the folder."""
        is_same = Path(self._typed_dir or "").absolute() == Path(self.folder())
        return str(self._typed_dir) if is_same else self.folder()


def _mirror_among(backends: list[Any], own: str | None) -> str | None:
    """A URL among the back ends gets a copy of the whole run."""
    urls = [*dict.fromkeys(filter(None, [own, *map(as_url, backends)]))]
    for url in urls:
        local_path(url)  # which refuses a password
    if len(urls) > 1:
        raise ValueError(f"a run has one URL, not {' and '.join(urls)}; writers sync makes a copy")
    return None if own or not urls else urls[0]


def _names_backends(cfg: Any, ours: Mapping[str, Any]) -> bool:
    """A yacs config always has the key. There, only another value than the default names any."""
    names = look_up(ours, "WRITERS", "BACKENDS")
    return names is not None and not (isinstance(cfg, CfgNode) and names == WRITERS["BACKENDS"])


def _asks_for_wandb(cfg: Mapping[str, Any], ours: Mapping[str, Any]) -> bool:
    """By its section, a switch, a variable that describes a run, or a run that is active.

    A login or a server's address says only that the user has an account.
    """
    sections = ours.get("WANDB"), look_up(ours, "WRITERS", "WANDB")
    is_set = any(value is not None for each in sections for value in (each or {}).values())
    switch = look_up(cfg, "wandb")
    is_on = True in (switch, look_up(switch, "enabled"), look_up(switch, "enable"))
    has_a_variable = any(os.environ.get(f"WANDB_{key}") for key in _WANDB_VARIABLES)
    is_active = getattr(sys.modules.get("wandb"), "run", None) is not None
    return is_set or is_on or has_a_variable or is_active


def stored_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A run's saved config, less the settings that this process can't use.

    Those are what has been masked, and the sections of back ends that aren't installed.
    """

    def usable(node: Any) -> Any:
        if not isinstance(node, Mapping):
            return node
        kept = {k: v for k, v in node.items() if str(k).upper() != "NOTIFY"}
        return {k: usable(v) for k, v in kept.items() if not (isinstance(v, str) and MASK in v)}

    ours, known = usable(our_sections(stored)), get_cfg().WRITERS
    ours["WRITERS"] = {k: v for k, v in (ours.get("WRITERS") or {}).items() if k.upper() in known}
    return {k: v for k, v in stored.items() if str(k).upper() not in ours} | ours


@contextmanager
def config_errors(prefix: str = "") -> Iterator[None]:
    try:
        yield
    except ConfigError:
        raise
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{prefix}{error}") from None


def _check_monitors(monitors: Any) -> Any:
    for key, value in monitors.items():
        where = f"WRITERS.MONITORS.{key}"
        if key.endswith(("_PERIOD", "_BATCHES", "_IMAGES")):
            whole_number(where, value, 0 if key.endswith("_PERIOD") else 1)
        elif key.endswith("_SCORE"):
            if not 0 <= value <= 1:
                raise ValueError(f"{where} must be from 0 to 1, not {value}")
        elif isinstance(value, float) and not value > 0:
            raise ValueError(f"{where} must be above 0, not {value}")
        if key in _MOST and value > _MOST[key]:
            raise ValueError(f"{where} must be at most {_MOST[key]:,}, not {value}")
    return monitors


def _metric(spec: Any) -> dict[str, Any]:
    fields = lower_keys(spec, _METRIC_KEYS, '{match: "*_count", reduce: sum}')
    if "match" not in fields:
        raise ValueError(f"{fields} has no 'match'; add the glob of names that it is for")
    arguments: dict[str, Any] = {key: fields.get(key) for key in _METRIC_KEYS[1:]}
    arguments["pattern"] = fields["match"]
    arguments["dashboards"] = BOOLS.get(str(shown := arguments["dashboards"]).lower(), shown)
    check_definition(**arguments)
    return arguments
