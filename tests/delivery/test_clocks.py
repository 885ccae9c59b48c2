"""An event's iteration is when it was put, and its step is where it is shown."""

import pytest

from tests.support.readers import read_json, read_tensorboard, read_wandb
from tests.support.writers import Collector
from writers import EventStorage, JSONWriter, RecordWriter, open_run, read_run
from writers.cli.main import main

LOCAL = ["json", "tensorboard", "record"]


def train(folder, start, stop, put, backends=LOCAL, period=5):
    with open_run(folder, backends, period, start) as storage:
        storage.define("*", reduce="all")
        for iteration in range(start, stop):
            storage.put_scalar("x", start)
            put(storage, iteration, start)
            storage.step()


def series(folder, name, backends=LOCAL):
    """The one series that all of these back ends show."""
    readers = {"json": read_json, "tensorboard": read_tensorboard}
    found = [readers[each](folder).series(name) for each in backends if each in readers]
    if "record" in backends:
        table = read_run(folder).scalars(name)
        found.append(list(zip(table.step, table.value, strict=True)))
    assert all(each == found[0] for each in found)
    return found[0]


def put_tokens(storage, iteration, value):
    storage.put_scalar("tokens", value, cur_iter=1024 * (iteration + 1))


def put_epoch(storage, iteration, value):
    if iteration % 10 == 9:
        storage.put_scalar("val", value, cur_iter=iteration // 10)


with_and_without_a_record = pytest.mark.parametrize("backends", [LOCAL, LOCAL[:2]])


@with_and_without_a_record
def test_a_clean_resume_keeps_values_whose_step_is_a_token_count(tmp_path, backends):
    train(tmp_path, 0, 50, put_tokens, backends)
    train(tmp_path, 50, 60, put_tokens, backends)
    expected = [(1024 * (i + 1), 50 * (i >= 50)) for i in range(60)]
    assert series(tmp_path, "tokens", backends) == expected


@with_and_without_a_record
def test_a_resume_doubles_no_value_whose_step_is_the_epoch(tmp_path, backends):
    train(tmp_path, 0, 55, put_epoch, backends)
    train(tmp_path, 30, 70, put_epoch, backends)
    assert series(tmp_path, "val", backends) == [(epoch, 30 * (epoch >= 3)) for epoch in range(7)]


def test_wandb_gets_each_step_of_either_clock_once(tmp_path):
    for start, stop in [(0, 55), (30, 70)]:
        train(
            tmp_path, start, stop, lambda *a: put_epoch(*a) or put_tokens(*a), ["wandb", "record"]
        )
    assert read_wandb(tmp_path).steps("val") == list(range(7))
    assert read_wandb(tmp_path).steps("tokens") == [1024 * (i + 1) for i in range(70)]


def test_a_counter_that_starts_again_erases_nothing_from_before_the_resume(tmp_path):
    def put(storage, iteration, start):
        storage.put_scalar("val", start, cur_iter=(iteration - start) // 2)

    for start in (0, 10):
        train(tmp_path, start, start + 10, put, ["json", "record"])
    assert len(series(tmp_path, "val", ["json"])) == len(read_run(tmp_path).scalars("val")) == 20


def test_an_attempt_that_puts_nothing_supersedes_nothing(tmp_path, warnings):
    train(tmp_path, 0, 100, put_epoch)
    with pytest.raises(MemoryError), open_run(tmp_path, LOCAL, 5, start_iter=50):
        raise MemoryError
    train(tmp_path, 100, 120, put_epoch)
    assert [step for step, _ in series(tmp_path, "x")] == list(range(120)) and not warnings


def test_a_resume_that_leaves_a_gap_warns(tmp_path, warnings):
    for start, stop in [(0, 100), (50, 60), (100, 105)]:
        assert not warnings
        train(tmp_path, start, stop, put_epoch)
    (warning,) = warnings
    assert "starts at iteration 100" in warning and "ends at 60" in warning


@pytest.mark.parametrize("has_record", [True, False])
def test_a_storage_that_no_loop_steps_resumes_by_its_steps(tmp_path, has_record, warnings):
    for start, stop in [(0, 33), (20, 40), (30, 45)]:
        with EventStorage(start) as storage:
            listed = [JSONWriter(tmp_path / "metrics.json", 1)]
            listed += [RecordWriter(tmp_path)] if has_record else []
            for step in range(start, stop):
                storage.put_scalar("x", start, cur_iter=step)
                listed[0].write()
            for writer in listed:
                writer.close()
    expected = [(step, 0 if step < 20 else 20 if step < 30 else 30) for step in range(45)]
    assert series(tmp_path, "x", ["json", "record"][: 1 + has_record]) == expected and not warnings


def test_a_late_value_is_refilled_too(tmp_path):
    def put(storage, iteration, _):
        if iteration in (3, 12):
            storage.put_scalar("late", iteration, cur_iter=9 if iteration == 3 else 2)

    train(tmp_path, 0, 10, put, ["json", "record"])
    train(tmp_path, 10, 20, put, ["record"])
    main(["sync", str(tmp_path), "--to", "json"])
    assert read_json(tmp_path).series("late") == [(2, 12), (9, 3)]


def test_sync_repeats_the_writes_of_writers_made_by_hand(tmp_path, capsys):
    with EventStorage() as storage, RecordWriter(tmp_path) as record, Collector() as live:
        for iteration in range(1001):
            storage.put_scalar("x", iteration)
            if iteration % 10 == 0:
                record.write()
                live.write()
            storage.step()
    main(["sync", str(tmp_path), "--to", "json"])
    assert read_json(tmp_path).scalars == live.scalars and len(live.scalars) == 101
    assert "101 events added" in capsys.readouterr().out


@pytest.mark.parametrize("period", [1, 7, 25])
def test_a_back_end_added_at_a_resume_is_filled_at_its_own_period(tmp_path, period):
    def run(folder, start, stop, backends, period):
        with open_run(folder, backends, period, start) as storage:
            for iteration in range(start, stop):
                storage.put_scalar("x", iteration)
                storage.step()

    run(tmp_path / "late", 0, 110, ["record"], 10)
    run(tmp_path / "late", 100, 150, ["json", "record"], period)
    run(tmp_path / "live", 0, 150, ["json"], period)
    assert read_json(tmp_path / "late").scalars == read_json(tmp_path / "live").scalars


def test_series_that_collide_keep_their_names_across_a_resume(tmp_path):
    cfg = {"WRITERS": {"RULES": [{"when": {"Glob": "loss"}, "then": {"Prefix": "train"}}]}}
    for start, stop in [(0, 30), (20, 40)]:
        with open_run(tmp_path, ["json", "wandb", "record"], 5, start, cfg=cfg) as storage:
            for iteration in range(start, stop):
                if iteration >= 10:
                    storage.put_scalar("loss", 2)
                if iteration >= 5:
                    storage.put_scalar("train/loss", 1)
                storage.step()
    for shown in (read_json(tmp_path), read_wandb(tmp_path)):
        assert shown.series("train/loss") == [(step, 1) for step in range(9, 40, 5)]
        assert shown.series("loss") == [(step, 2) for step in range(14, 40, 5)]
