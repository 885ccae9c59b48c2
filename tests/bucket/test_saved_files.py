"""Checkpoints, and whatever else is saved in a run's folder."""

import json
import os
import shutil
import threading
import time
from pathlib import Path

import pytest
import torch

from tests.support.buckets import BACKENDS, points, take_for_dead, train
from tests.support.commands import writers
from tests.support.processes import run_code, wait_until
from writers import local_folder, open_run, read_run, read_runs
from writers.bucket.plain import PlainFiles
from writers.bucket.store import Store

pytestmark = pytest.mark.services


def save(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text)


def saved_in(folder):
    names = [path.relative_to(folder).as_posix() for path in Path(folder).rglob("*")]
    theirs = ("record/", ".", "previous", "events.", "metrics.", "config.yaml", "superseded.")
    files = [name for name in names if Path(folder, name).is_file() and not name.startswith(theirs)]
    return {name: Path(folder, name).read_text() for name in files}


def there(bucket, name):
    return bucket.files.exists(path := f"{bucket.url}/{name}") and bucket.files.cat(path).decode()


def test_files_come_back_on_another_machine(bucket, machine):
    files = {"weights/last.pt": "w", "DONE": "", "eval/record/a.txt": "a", "eval/scores.csv": "s"}
    files |= {"net_0000200.pth": "2", "ck/model_0000300.pth": "3"}
    files |= {"ck/last_checkpoint": "model_0000300.pth"}
    older = {"net_0000100.pth": "1", "ck/model_0000400.pth": "4"}
    folder = local_folder(bucket.url)
    with open_run(bucket.url, BACKENDS):
        save(folder, files | older)
        os.symlink("weights/last.pt", f"{folder}/latest.pt")
    machine()
    folder = local_folder(bucket.url)
    assert saved_in(folder) == files | {"latest.pt": "w"}
    assert local_folder("output/a") == "output/a"
    with open_run(bucket.url, join="eval"):
        save(folder, {"predictions.json": "p"})
    assert there(bucket, "predictions.json") == "p"


@pytest.mark.parametrize("has_fetched_them", [False, True])
def test_a_new_start_leaves_them_with_the_earlier_run(bucket, machine, has_fetched_them):
    train(bucket.url, 0, 5, {2: lambda _: save(local_folder(bucket.url), {"last.pt": "old"})})
    machine()
    has_fetched_them and local_folder(bucket.url)
    train(bucket.url, 0, 5)
    machine()
    assert there(bucket, "previous/1/last.pt") == "old" and not saved_in(local_folder(bucket.url))


def test_a_file_goes_up_soon_and_after_the_values_before_it(bucket):
    with open_run(bucket.url, ["record"]) as run:
        for step in range(30):
            run.log({"x": step}, step)
            if step % 10 == 9:
                time.sleep(0.2)  # for the journal
                save(local_folder(bucket.url), {"last.pt": str(step)})
                wait_until(lambda step=step: there(bucket, "last.pt") == str(step), 10)
                assert read_run(bucket.copy()).scalars("x").step.max() == step


@pytest.mark.parametrize("way", ["in place", "by a pointer"])
def test_a_link_that_is_slower_than_the_saves(bucket, monkeypatch, way):
    def slowly(store, name, path, on_progress):
        time.sleep(0.5)
        on_progress()
        upload(store, name, path, on_progress)

    upload, folder, seen = Store.upload, Path(local_folder(bucket.url)), set()
    monkeypatch.setattr(Store, "upload", slowly)
    monkeypatch.setattr("writers.bucket.plain._IN_MEMORY_BYTES", 20)
    with open_run(bucket.url, ["record"]) as run:
        for step in range(200):
            run.log({"x": step}, step)
            name = "last.pt" if way == "in place" else f"model_{step:07d}.pth"
            save(folder, {name: f"{step:030}"})
            if way == "by a pointer":
                save(folder, {"last_checkpoint": name})
                (folder / f"model_{step - 4:07d}.pth").unlink(missing_ok=True)
                name = there(bucket, "last_checkpoint")
                assert not name or there(bucket, name) or name != there(bucket, "last_checkpoint")
            time.sleep(0.2)
            if len(seen := seen | {name and there(bucket, name)}) > 3:
                break
    assert len(seen) > 3


def test_a_checkpoint_is_pruned_there_only_while_its_run_is_open(bucket):
    def step(name, *others):
        def action(_):
            save(folder, {name: name, "last_checkpoint": name})
            [(folder / each).unlink() for each in others]
            wait_until(lambda: there(bucket, "last_checkpoint") == name)

        return action

    folder = Path(local_folder(bucket.url))
    train(bucket.url, 0, 9, {2: step("a.pth"), 4: step("b.pth", "a.pth"), 6: step("c.pth")})
    (folder / "b.pth").unlink()
    train(bucket.url, 9, 12)
    assert sorted(each.name for each in bucket.copy().glob("*.pth")) == ["b.pth", "c.pth"]


def test_a_checkpoints_folder_that_is_half_sent_is_not_fetched(bucket, machine):
    files = {f"checkpoint-{n}/{name}": "w" for n in (5, 10) for name in ("model.bin", "state.bin")}
    train(bucket.url, 0, 3, {1: lambda _: save(local_folder(bucket.url), files)})
    bucket.files.rm(f"{bucket.url}/checkpoint-10/state.bin")
    machine()
    assert sorted(saved_in(local_folder(bucket.url))) == [*files][:2]


@pytest.mark.parametrize(
    ("end", "status", "expected"),
    [
        ("save('torn', lambda: os.kill(os.getpid(), 15))", -15, "good"),
        ("save('torn', lambda: os.kill(os.getpid(), 2))", -2, "good"),
        ("save('whole'); 1 / 0", 1, "whole"),
        ("run.close(); save('whole')", 0, "whole"),
    ],
)
def test_only_whole_files_go_up_at_the_end(bucket, end, status, expected):
    code = f"""
        import os, signal, sys, time, writers
        signal.signal(2, signal.default_int_handler)
        path = writers.local_folder(sys.argv[1]) + "/last.pt"
        def save(text, meanwhile=bool):
            with open(path, "w") as file:
                print(text, end="", file=file, flush=True)
                meanwhile()
        with writers.open_run(sys.argv[1], ["record"]):
            save("good")
        run = writers.open_run(sys.argv[1], ["record"], resume=True)
        run.log({{"x": 1}})
        {end}
    """
    run_code(code, bucket.url, status=status)
    assert there(bucket, "last.pt") == expected


def test_a_large_file(s3, machine):
    data = os.urandom(33 << 20)
    with open_run(s3.url, ["record"]):
        Path(local_folder(s3.url), "final.pt").write_bytes(data)
    machine()
    assert Path(local_folder(s3.url), "final.pt").read_bytes() == data


def test_another_process_of_the_machine_replaces_no_newer_file(bucket):
    def look_in(run):
        save(folder, {"last.pt": "old"})
        wait_until(lambda: there(bucket, "last.pt") and there(bucket, "metrics.json"))
        with open(f"{folder}/last.pt", "w") as file:  # so it isn't sent
            print("new", end="", file=file, flush=True)
            run_code("import sys, writers; writers.local_folder(sys.argv[1])", bucket.url)

    folder = local_folder(bucket.url)
    train(bucket.url, 0, 9, {2: lambda run: run.flush(), 5: look_in})
    bucket.assert_has(points(0, 9))
    assert there(bucket, "last.pt") == "new"


def test_a_job_that_has_lost_the_url_overwrites_nothing(bucket, machine, monkeypatch):
    stalled, goes_on, upload = threading.Event(), threading.Event(), Store.upload

    def stall(store, name, *others):
        if name == "last.pt":
            stalled.set()
            goes_on.wait()
        upload(store, name, *others)

    def be_replaced(run):
        save(local_folder(bucket.url), {"last.pt": "of the first job, which is long"})
        stalled.wait()
        take_for_dead(run, monkeypatch)
        machine()
        train(bucket.url, 1, 4, {2: lambda _: save(local_folder(bucket.url), {"last.pt": "2nd"})})
        machine("first")
        assert not run.flush()
        goes_on.set()

    monkeypatch.setattr(Store, "upload", stall)
    monkeypatch.setattr("writers.bucket.plain._IN_MEMORY_BYTES", 20)
    assert not train(bucket.url, 0, 5, {2: be_replaced})
    assert there(bucket, "last.pt") == "2nd"


def test_a_mirror_has_checkpoints_and_replaces_none_of_the_users_files(bucket, tmp_path):
    files = {"last.pt": "w", "best.ckpt": "b", "checkpoint-5/state.json": "s"}
    save(tmp_path / "a", files | {"data.csv": "private", "data/x.pt": "private"})
    train(tmp_path / "a", 0, 5)
    writers("sync", tmp_path / "a", "--to", bucket.url)
    save(tmp_path / "b", {"config.yaml": "mine: 1", "best.ckpt": "mine"})
    train(tmp_path / "b", 5, 8, backends=[*BACKENDS, bucket.url])
    assert saved_in(tmp_path / "b") == files | {"best.ckpt": "mine"}
    assert (tmp_path / "b/config.yaml").read_text() == "mine: 1"


def test_clearing_the_cache_of_a_live_run_deletes_no_checkpoint(bucket, tmp_path):
    def step(name):
        def action(run):
            save(folder, {name: "w"})
            wait_until(lambda: there(bucket, name))
            if name == "a.pt":
                Path(folder).rename(tmp_path / "gone")
                shutil.rmtree(tmp_path / "gone", ignore_errors=True)
                run.flush()

        return action

    folder = local_folder(bucket.url)
    train(bucket.url, 0, 9, {2: step("a.pt"), 4: step("b.pt")})
    assert there(bucket, "a.pt")


@pytest.mark.parametrize("then", ["sync", "resume", "load"])
def test_what_a_kill_has_torn_replaces_no_checkpoint(bucket, machine, warnings, then):
    path = Path(local_folder(bucket.url), "last.pt")
    train(bucket.url, 0, 5, {2: lambda _: torch.save(torch.ones(900), path)})
    os.truncate(path, 2000)
    if then == "sync":
        writers("sync", path.parent, "--to", bucket.url)
    elif then == "resume":
        train(bucket.url, 5, 6)
    if then != "load":
        machine()
    assert len(torch.load(f"{local_folder(bucket.url)}/last.pt")) == 900
    assert then == "sync" or "half written" in warnings[0]


def test_a_mirror_neither_sends_nor_touches_a_torn_file(bucket, tmp_path):
    torch.save(torch.ones(9), path := tmp_path / "last.pt")
    train(tmp_path / "a", 0, 5)
    whole = path.read_bytes()
    for data in (whole, b"", whole[:100]):
        (tmp_path / "a/last.pt").write_bytes(data)
        train(tmp_path / "a", 5, 6, backends=[*BACKENDS, bucket.url])
        assert bucket.files.cat(f"{bucket.url}/last.pt") == whole
        assert (tmp_path / "a/last.pt").read_bytes() == data


def test_a_save_that_is_under_way_is_left_where_it_is(bucket):
    train(bucket.url, 0, 2)
    with open(path := Path(local_folder(bucket.url), "final.pt"), "wb") as file:
        run_code("import sys, writers; writers.local_folder(sys.argv[1])", bucket.url)
        torch.save(1, file)
    assert torch.load(path) == 1


def test_a_checkpoints_folder_waits_for_its_other_files_unless_it_would_be_pruned(
    bucket, machine, monkeypatch
):
    monkeypatch.setattr("writers.bucket.saved._FOLDER_S", 600)
    folder = Path(local_folder(bucket.url))
    with open_run(bucket.url, ["record"]):
        save(folder, {"checkpoint-1/model.bin": "w", "notes.txt": "n"})
        wait_until(lambda: there(bucket, "notes.txt"))
        assert not there(bucket, "checkpoint-1/model.bin")
        save(folder, {"checkpoint-2/model.bin": "w", "checkpoint-2/train.log": ""})
        shutil.rmtree(folder / "checkpoint-1")
        wait_until(lambda: there(bucket, "checkpoint-2/model.bin"))
    machine()
    assert saved_in(local_folder(bucket.url)) == {"checkpoint-2/model.bin": "w", "notes.txt": "n"}


@pytest.mark.parametrize("first", ["resume", "join", "new", "fetch and new"])
def test_a_run_that_was_copied_there_has_its_checkpoints(
    bucket, tmp_path, machine, warnings, first
):
    files = {"last.pt": "w", "checkpoint-5/state.json": "s", "checkpoint-5/shards/0.bin": "0"}
    for stop in (3, 5):
        train(tmp_path / "bucket/run", 0, stop)
    save(tmp_path / "bucket/run", files)
    assert "fetch" not in first or saved_in(local_folder(bucket.url)) == files
    if first == "join":
        with open_run(bucket.url, join="eval") as run:
            run.log({"AP": 1}, 1)
    else:
        train(bucket.url, 5 * (first == "resume"), 9)
    machine()
    assert saved_in(local_folder(bucket.url)) == ({} if "new" in first else files)
    if "new" in first:
        assert saved_in(bucket.copy("previous/2")) == files and "previous/2" in warnings[-1]
    assert bucket.recorded(run="previous/1") == points(0, 3)


def test_a_file_that_is_not_the_runs_is_never_overwritten(bucket, tmp_path, warnings):
    save(tmp_path / "bucket/run", {"weights/last.pt": "theirs"})
    for start, text in enumerate(["ours", "ours again"]):
        with open_run(bucket.url, ["record"], resume=True) as run:
            run.log({"x": 1}, start)
            save(local_folder(bucket.url), {"weights/last.pt": text})
    assert there(bucket, "weights/last.pt") == "ours again" and len(warnings) == 1
    assert there(bucket, "previous/replaced/weights/last.pt") == "theirs"


def test_a_folder_that_is_never_at_rest_goes_up_too(bucket, monkeypatch):
    monkeypatch.setattr("writers.bucket.saved._FOLDER_S", 600)
    monkeypatch.setattr("writers.bucket.saved._IDLE_S", 0.3)
    with open_run(bucket.url, ["record"]):
        save(local_folder(bucket.url), {"epoch_1/best.pt": "w"})
        assert wait_until(lambda: there(bucket, "epoch_1/best.pt"), 30) == "w"


@pytest.mark.parametrize("name", ["fold_1", "epoch_1"])
def test_a_torn_leftover_holds_no_later_checkpoint_back(bucket, machine, name):
    (folder := Path(local_folder(bucket.url), name)).mkdir()
    with open_run(bucket.url, ["record"]):
        (folder / "a.pt").touch()
        os.utime(folder / "a.pt", (time.time() - 60,) * 2)
        torch.save(2, folder / "b.pt")
    machine()
    assert saved_names(Path(local_folder(bucket.url), name)) == ["b.pt"]


def saved_names(folder):
    return sorted(path.name for path in Path(folder).glob("*.pt"))


def test_a_pruned_checkpoint_stays_until_a_later_one_is_there(bucket, monkeypatch):
    monkeypatch.setattr("writers.bucket.saved._IDLE_S", 0)
    folder = Path(local_folder(bucket.url))
    with open_run(bucket.url, ["record"]):
        save(folder, {"a.pt": "a", "notes.txt": "n"})
        wait_until(lambda: there(bucket, "a.pt"))
        (folder / "b.pt").touch()
        (folder / "a.pt").unlink()
        save(folder, {"c.pt": "c"})
        wait_until(lambda: there(bucket, "c.pt"))
        save(folder, {"d.pt": "d"})
        os.utime(folder / "b.pt", ns=((folder / "c.pt").stat().st_mtime_ns - 1,) * 2)
        (folder / "c.pt").unlink()
    assert saved_names(bucket.copy()) == ["a.pt", "d.pt"]


def test_so_does_one_that_is_pruned_while_it_is_sent(bucket, monkeypatch):
    folder, send, remove = Path(local_folder(bucket.url)), PlainFiles.send, PlainFiles.remove
    successors = []

    def send_and_prune(files, found, *others):
        send(files, found, *others)
        if found.name == "a.pt":
            save(folder, {"b.pt": "b"})
            (folder / "a.pt").unlink()

    def look_and_remove(files, name):
        successors.append(there(bucket, "b.pt"))
        remove(files, name)

    monkeypatch.setattr(PlainFiles, "send", send_and_prune)
    monkeypatch.setattr(PlainFiles, "remove", look_and_remove)
    with open_run(bucket.url, ["record"]):
        save(folder, {"notes.txt": "n", "a.pt": "a"})
        wait_until(lambda: successors)
    assert successors == ["b"]


@pytest.mark.parametrize("name", ["fold_1", "lightning_logs/version_0/checkpoints", "epochs_90"])
def test_a_half_sent_file_hides_no_other_checkpoint_in_its_folder(bucket, machine, name):
    with open_run(bucket.url, ["record"]):
        save(local_folder(bucket.url), {f"{name}/a.pt": "a", f"{name}/b.pt": "b"})
    bucket.files.rm(f"{bucket.url}/{name}/b.pt")
    machine()
    assert saved_in(local_folder(bucket.url)) == {f"{name}/a.pt": "a"}


def test_a_folder_that_an_exception_has_cut_short_stays_back_until_it_is_saved_again(
    bucket, machine
):
    def attempt(state):
        with open_run(bucket.url, ["record"], resume=True):
            if state:
                save(folder, {"checkpoint-2/model.bin": "w"})
                time.sleep(0.02)
                with open(f"{folder}/checkpoint-2/state.json", "w") as file:
                    json.dump(state, file)

    folder = local_folder(bucket.url)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("writers.bucket.saved._FOLDER_S", 600)
        with pytest.raises(TypeError):
            attempt([1, object()])
    attempt(None)
    assert not there(bucket, "checkpoint-2/model.bin")
    attempt([1, 2])
    machine()
    whole = {"checkpoint-2/model.bin": "w", "checkpoint-2/state.json": "[1, 2]"}
    assert saved_in(local_folder(bucket.url)) == whole


@pytest.mark.parametrize("had_a_copy", [False, True])
def test_a_file_that_was_cut_short_makes_way_for_another_machines(bucket, machine, had_a_copy):
    def attempt(state):
        path = Path(local_folder(bucket.url), "state.json")
        with open_run(bucket.url, ["record"], resume=True), open(path, "w") as file:
            json.dump(state, file)

    had_a_copy and attempt(["old"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("writers.bucket.saved._SETTLED_S", 600)
        with pytest.raises(TypeError):
            attempt([1, object()])
    machine()
    attempt(["new"])
    machine("first")
    assert Path(local_folder(bucket.url), "state.json").read_text() == '["new"]'


@pytest.mark.parametrize(
    ("pruned", "name", "stays"),
    [("a.pt", "results.csv", False), ("a.pt", "c.pt.tmp", True), ("a.txt", "c.txt", True)],
)
def test_a_file_that_is_being_written_keeps_what_it_may_replace(bucket, pruned, name, stays):
    folder = Path(local_folder(bucket.url))
    with open_run(bucket.url, ["record"]), open(folder / name, "w") as file:
        save(folder, {pruned: "a"})
        wait_until(lambda: there(bucket, pruned))
        print("more", file=file, flush=True)
        save(folder, {"b.pt": "b"})
        (folder / pruned).unlink()
        for later in ("one.png", "two.png"):  # a whole round lies between these
            save(folder, {later: "t"})
            wait_until(lambda later=later: there(bucket, later))
        assert bool(there(bucket, pruned)) == stays


@pytest.mark.parametrize("name", ["checkpoints/x", "checkpoint_dir/x", "inference_runs/x"])
def test_a_run_below_is_found_and_is_no_checkpoint_of_one_above(bucket, machine, name):
    train(f"{bucket.url}/{name}", 0, 5)
    assert list(read_runs(bucket.url)) == [name]
    machine()
    assert not saved_in(local_folder(bucket.url))
    train(bucket.url, 0, 3)
    assert bucket.recorded(run=name) == points(0, 5)
