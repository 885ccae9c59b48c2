"""Feeding a stored run's back ends from outside its training: for a joiner, and for a sync."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from writers.bucket.opening import shipper_of
from writers.checks import ConfigError
from writers.config.build import build_outlet
from writers.config.settings import Settings, config_errors
from writers.delivery.guest import Guest
from writers.delivery.outlet import Outlet
from writers.notices import describe, logger
from writers.record.attempt import Record
from writers.record.source import Source


def guest_for(
    run: Path,
    read_settings: Callable[[], Settings],
    name: str,
    read: Callable[[], Source],
    place: Path | None = None,
) -> Guest:
    """Each visit has the settings of its time, as a new run may have started in the folder."""

    def make() -> tuple[Outlet, Mapping[str, Any]]:
        settings = read_settings()
        return build_outlet(settings, settings.backend(name)), settings.shown()

    with config_errors():
        period = read_settings().backend(name, "--to").period
    guest = Guest(run, make, read, place)
    guest.period = period
    return guest


def guests_of_a_joiner(run: Path, settings: Settings) -> list[Guest]:
    """A back end that this process can't make gets the events at the next resume or sync."""
    guests, record = [], Record(run)
    for section in settings.backends:
        try:
            if section.name not in ("console", "record"):
                guests.append(guest_for(run, lambda: settings, section.name, record.read))
                if shipper := shipper_of(run):
                    guests[-1].may_feed = shipper.may_feed
        except ConfigError as error:
            logger.warning(f"This process leaves {section.name} to others. {describe(error)}")
    return guests
