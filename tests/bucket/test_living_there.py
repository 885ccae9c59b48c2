"""A run whose home is a URL, or that is mirrored to one."""

import shutil
from unittest.mock import Mock

import numpy as np
import pytest

from tests.support.buckets import BACKENDS, points, take_for_dead, train
from tests.support.commands import writers
from tests.support.processes import wait_until
from tests.support.readers import read_json, read_tensorboard
from writers import EventStorage, RecordWriter, open_run, read_run, read_runs
from writers.bucket.pieces import Pieces
from writers.bucket.store import Outage, Store
from writers.record.layout import RecordError
from writers.urls import local_path

pytestmark = pytest.mark.services


def sent(bucket, folder):
    """What a reader finds while the writer is open, with no flush on its behalf."""
    return list(read_run(bucket.copy(folder)).scalars("x").step)


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("keeps_its_disk", [False, True])
def test_a_resume_goes_on_from_the_bucket(bucket, machine, warnings, resume, keeps_its_disk):
    for start, stop in [(0, 33), (20, 40), (25, 50)]:
        assert train(bucket.url, start, stop, resume=resume)
        keeps_its_disk or machine()
    bucket.assert_has(points(0, 20) + points(20, 25) + points(25, 50))
    assert list(read_run(bucket.url).attempts.status) == ["finished"] * 3
    assert read_run(bucket.url).config["OUTPUT_DIR"] == bucket.url
    assert not warnings


def test_two_machines_take_turns(bucket, machine, warnings):
    for turn in range(4):
        machine("ab"[turn % 2])
        train(bucket.url, 10 * turn, 10 * turn + 15)
    bucket.assert_has(points(0, 10) + points(10, 20) + points(20, 30) + points(30, 45))
    assert not warnings


def test_a_flush_has_reached_the_bucket_and_no_piece_changes(bucket):
    seen = {}

    def check(run):
        assert run.flush()
        assert sent(bucket, "") == list(range(run.iter))
        for path in (bucket.copy() / ".pieces").glob("0*"):
            assert seen.setdefault(path.name, path.read_bytes()) == path.read_bytes()

    train(bucket.url, 0, 30, dict.fromkeys(range(0, 30, 3), check))
    assert len(seen) > 10


def test_a_live_run_goes_up_with_no_flush(bucket, monkeypatch):
    monkeypatch.setattr("writers.bucket.shipper.EVERY_S", 0.1)
    monkeypatch.setattr("writers.delivery.recorder._BATCH_S", 0.1)

    def has_arrived():
        copy = bucket.copy()
        rows = (copy / "metrics.json").exists() and read_json(copy).series("x")
        return rows == points(0, 10) == read_tensorboard(copy).series("x")

    def check(_):
        wait_until(has_arrived)
        wait_until(lambda: sent(bucket, "") == list(range(10)))

    train(bucket.url, 0, 10, {9: check})


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("keeps_its_disk", [False, True])
def test_a_new_start_keeps_the_earlier_run(bucket, machine, warnings, resume, keeps_its_disk):
    for value in (1, 2, 3):
        train(bucket.url, 0, 30 + value, value=value, resume=resume, cfg={"v": value})
        keeps_its_disk or machine()
    for value, run in [(1, "previous/1"), (2, "previous/2"), (3, "")]:
        bucket.assert_has(points(0, 30 + value, value), run)
        assert read_run(f"{bucket.url}/{run}").config["v"] == value
    assert [each.rpartition(" ")[2] for each in warnings] == [
        f"{bucket.url}/previous/{number}." for number in (1, 2)
    ]
    assert "previous/2" in writers("runs", bucket.root, "--earlier")


def test_logs_that_another_tool_left_there_are_resumed_or_kept(bucket, machine):
    for name in ("resumed", "new"):
        bucket.files.mkdir(f"{bucket.url}/{name}")
        bucket.files.pipe(f"{bucket.url}/{name}/metrics.json", b'{"iteration": 4, "x": 7}\n')
        bucket.files.pipe(f"{bucket.url}/{name}/notes.md", b"mine")
    train(f"{bucket.url}/resumed", 5, 8)
    train(f"{bucket.url}/new", 0, 3)
    assert read_json(bucket.copy("resumed")).series("x") == [(4, 7), *points(5, 8)]
    assert bucket.recorded(run="resumed") == [(4, 7), *points(5, 8)]
    bucket.assert_has(points(0, 3), "new")
    assert bucket.recorded(run="new/previous/1") == [(4, 7)]
    assert bucket.files.cat(f"{bucket.url}/new/notes.md") == b"mine"


@pytest.mark.parametrize("start", [0, 5])
def test_a_second_job_is_refused(bucket, machine, start):
    def intrude(_):
        machine()
        with pytest.raises(RecordError, match=f"Another run is writing to {bucket.url}: process"):
            train(bucket.url, start, 9, value=-1)
        machine("first")

    train(bucket.url, 0, 20, {10: intrude})
    bucket.assert_has(points(0, 20))


def test_a_job_that_was_taken_for_dead_adds_nothing_more(bucket, machine, monkeypatch, warnings):
    def be_replaced(run):
        wait_until(lambda: bucket.files.exists(f"{bucket.url}/config.yaml"))
        take_for_dead(run, monkeypatch)
        machine()
        train(bucket.url, 8, 15)
        machine("first")

    def flush(run):
        assert not run.flush()

    assert not train(bucket.url, 0, 20, {10: be_replaced, 12: flush, 13: flush})
    bucket.assert_has(points(0, 8) + points(8, 15))
    assert "has been taken by process" in warnings[0] and len(warnings) == 2
    folder = warnings[1].split("writers sync '")[1].partition("'")[0]
    writers("sync", folder, "--to", f"{bucket.url}/rescued")
    bucket.assert_has(points(0, 20), "rescued")
    train(bucket.url, 15, 17)
    bucket.assert_has(points(0, 8) + points(8, 15) + points(15, 17))


@pytest.mark.parametrize("is_live", [False, True])
def test_other_machines_join(bucket, machine, warnings, is_live):
    def score(run=None):
        assert run is None or run.flush()
        for step in (3, 6):
            machine()
            with open_run(bucket.url, join="eval") as other:
                other.log({"AP": step}, step)
            assert other.close()
        machine("first")
        assert run is None or run.flush()

    train(bucket.url, 0, 20, {10: score} if is_live else {})
    is_live or score()
    for _ in range(2):
        bucket.assert_has([(3, 3), (6, 6)], name="AP")
        bucket.assert_has(points(0, 20))
        assert read_run(bucket.url).status == "finished"
        train(bucket.url, 20, 20)
    assert not warnings


def test_joiners_that_start_together_get_numbers_of_their_own(bucket, machine):
    train(bucket.url, 0, 10)
    joiners = []
    for step in range(3):
        machine(f"joiner{step}")
        joiners.append(open_run(bucket.url, join="eval"))
    for step, run in enumerate(joiners):
        machine(f"joiner{step}")
        run.log({"AP": step}, step)
    assert all([run.flush() for run in joiners])
    assert all([run.close() for run in reversed(joiners)])
    assert bucket.recorded("AP") == [(0, 0), (1, 1), (2, 2)]
    writers("sync", bucket.url, "--to", "json")
    writers("sync", bucket.url, "--to", "tensorboard")
    copy = bucket.copy()
    assert sorted(read_json(copy).series("AP")) == bucket.recorded("AP")
    assert sorted(read_tensorboard(copy).series("AP")) == bucket.recorded("AP")


def test_a_fork(bucket, machine):
    train(f"{bucket.url}/a", 0, 20)
    machine()
    train(f"{bucket.url}/b", 10, 15, parent=f"{bucket.url}/a")
    machine()
    bucket.assert_has(points(0, 10) + points(10, 15), "b")
    assert read_run(f"{bucket.url}/b").attempts.parent[0]["path"] == f"{bucket.url}/a"
    assert "b" in writers("runs", bucket.url, "--where", "parent=a")


def test_a_run_that_is_deleted_in_the_bucket_is_gone(bucket):
    train(bucket.url, 0, 20, resume=True)
    bucket.files.rm(bucket.url, recursive=True)
    train(bucket.url, 5, 8, resume=True)
    bucket.assert_has(points(5, 8))


@pytest.mark.parametrize("what", ["the bucket's copy", "the cache"])
def test_deleting_one_side_of_a_live_run_loses_nothing(bucket, tmp_path, what):
    def delete(run):
        assert run.flush()
        (tmp_path / ("bucket" if "bucket" in what else "machines")).rename(tmp_path / "gone")
        shutil.rmtree(tmp_path / "gone", ignore_errors=True)
        run.flush()

    train(bucket.url, 0, 10)
    train(bucket.url, 10, 20, {15: delete})
    assert bucket.recorded() == points(0, 10) + points(10, 20)


def test_a_record_writer_that_is_made_by_hand(bucket):
    with EventStorage() as storage, RecordWriter(bucket.url) as writer:
        storage.put_scalar("x", 1)
        writer.write()
        assert writer.flush() and sent(bucket, "") == [0]
    assert read_run(bucket.url).status == "finished"


def test_a_url_among_the_back_ends_is_a_mirror(bucket, tmp_path, warnings):
    folder, backends = tmp_path / "out", [*BACKENDS, bucket.url]
    (folder / "data").mkdir(parents=True)
    for name in ("data/private.csv", ".env", "config.yaml", "log.txt"):
        (folder / name).write_text("key: private")
    train(folder, 0, 20, backends=backends)
    assert not [e for e in bucket.copy().rglob("*") if e.is_file() and b"private" in e.read_bytes()]
    shutil.rmtree(folder)
    train(folder, 10, 30, backends=backends)
    expected = points(0, 10) + points(10, 30)
    bucket.assert_has(expected)
    assert read_json(folder).series("x") == expected and not warnings
    train(folder, 0, 5, backends=backends, value=9)
    bucket.assert_has(expected, "previous/1")
    bucket.assert_has(points(0, 5, 9))


def test_sync_mirrors_a_folder_of_runs_and_sends_only_what_is_new(bucket, tmp_path):
    for name in ("a", "deep/b"):
        train(tmp_path / "runs" / name, 0, 20)
    assert f"{bucket.url}/deep/b is up to date" in writers("sync", "runs", "--to", bucket.url)
    with open_run(tmp_path / "runs/a", BACKENDS, 1, 20) as run:
        run.put_image("noise", np.random.default_rng(0).integers(0, 256, (3, 300, 300), np.uint8))
    writers("sync", "runs", "--to", bucket.url)
    before = bucket.files.du(bucket.url)
    train(tmp_path / "runs/a", 21, 25)
    writers("sync", "runs", "--to", bucket.url)
    assert bucket.files.du(bucket.url) < before + 50_000 < 2 * before
    bucket.assert_has(points(0, 20) + points(21, 25), "a")
    assert list(read_runs(bucket.url)) == ["a", "deep/b"]
    writers("sync", f"{bucket.url}/a", "--to", f"{bucket.root}/copy")
    assert len(read_run(f"{bucket.root}/copy").media()) == 1


def test_a_reader_finds_the_table_from_a_few_pieces(bucket, monkeypatch):
    with open_run(bucket.url, ["record"]) as run:
        for step in range(70):
            run.log({"x": step}, step)
            assert run.flush()
        asked, get = [], Store.get
        monkeypatch.setattr(Store, "get", lambda *a: asked.append(a[1]) or get(*a))
        (pieces := Pieces(Store(bucket.url))).look()
        assert pieces.last > 70 and len(asked) <= 8
        stream = "record/attempt-0000.arrows"
        local = (local_path(bucket.url) / stream).read_bytes()
        assert pieces.read(pieces.entries[stream].extents) == local


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("nosuch://bucket/run", "nosuch"),
        ("oci://bucket/run", "Install ocifs"),
        ("sftp://me:hunter2hunter2@host/run", "has a password"),
        ("s3://bucket/run?X-Amz-Signature=hunter2hunter2", "has a password or a query"),
        ("memory://AKIA:hunter2/hunter2@bucket/run", "has a password"),
        ("s3://", "an empty part"),
        ("s3://bucket/../../run", r"'\.\.'"),
    ],
)
def test_a_url_that_cannot_work_is_refused_at_once(url, message, tmp_path):
    for use in (open_run, read_run, lambda url: open_run(tmp_path / "a", [url])):
        with pytest.raises((ValueError, RecordError), match=message) as caught:
            use(url)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("start", [0, 5])
@pytest.mark.parametrize("harm", ["deleted", "older"])
def test_a_folder_that_has_lost_files_takes_none_from_the_bucket(bucket, tmp_path, start, harm):
    """Its notes, which are hidden, still say that it is level."""
    folder, backends = tmp_path / "out", [*BACKENDS, bucket.url]
    train(folder, 0, 3, backends=backends)
    shutil.copytree(folder / "record", tmp_path / "backup")
    train(folder, 3, 8, backends=backends)
    for path in folder.glob("[!.]*"):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    if harm == "older":
        shutil.copytree(tmp_path / "backup", folder / "record")
    else:
        (folder / ".config.yaml").unlink()
    assert train(folder, start, 9, backends=backends, value=9)
    whole = points(0, 3) + points(3, 8)
    if start and harm == "deleted":
        bucket.assert_has(whole[:5] + points(5, 9, 9))
    else:
        bucket.assert_has(whole, "previous/1")
        assert bucket.recorded()[-4:] == points(5, 9, 9)


def test_an_attempt_and_a_joiner_with_one_number_both_stay(bucket, machine, monkeypatch, warnings):
    train(bucket.url, 0, 3)
    machine()
    with open_run(bucket.url, join="eval") as other:
        other.log({"AP": 1}, 2)
    machine("first")
    with monkeypatch.context() as outage:
        outage.setattr(Store, "get", Mock(side_effect=Outage("down")))
        assert train(bucket.url, 3, 6, {4: lambda _: outage.undo()})
    bucket.assert_has(points(0, 3) + points(3, 6))
    assert bucket.recorded("AP", "previous/1") == [(2, 1)] and "joiner" in warnings[-1]


def test_a_resume_that_turns_out_to_be_stale_is_told_so(bucket, machine, monkeypatch, warnings):
    train(bucket.url, 0, 3)
    machine()
    train(bucket.url, 3, 9)
    machine("first")
    with monkeypatch.context() as outage:
        outage.setattr(Store, "get", Mock(side_effect=Outage("down")))
        assert not train(bucket.url, 3, 6, {4: lambda _: outage.undo()}, value=7)
    bucket.assert_has(points(0, 3) + points(3, 9))
    assert "has been taken" in warnings[-1] and "ANOTHER_URL" in warnings[-1]


def test_a_move_whose_answer_is_lost_is_made_once(bucket, monkeypatch):
    create, lost = Store.create, []

    def lose_the_first(*arguments):
        is_new = create(*arguments)
        if not lost and not lost.append(1):
            raise Outage("no answer")
        return is_new

    train(bucket.url, 0, 5)
    monkeypatch.setattr(Store, "create", lose_the_first)
    assert train(bucket.url, 0, 3, value=9)
    bucket.assert_has(points(0, 5), "previous/1")
    assert [each.name for each in bucket.copy("previous").iterdir()] == ["1"]


@pytest.mark.parametrize("start", [0, 10])
def test_a_local_run_that_was_copied_there(bucket, tmp_path, machine, start):
    train(tmp_path / "bucket/run", 0, 20, cfg={"lr": 1})
    assert bucket.recorded() == points(0, 20)
    train(bucket.url, start, 30, value=9)
    machine()
    bucket.assert_has(points(0, start) + points(start, 30, 9))
    earlier = read_run(f"{bucket.url}/previous/1" if start == 0 else bucket.url)
    assert earlier.attempts.config[0]["lr"] == 1 and len(earlier.scalars("x", True)) >= 20
