"""What only a real store shows: its failures, and the cost in requests and bytes."""

import re
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from tests.support.buckets import BACKENDS, points, train
from tests.support.commands import writers
from tests.support.processes import run_code
from tests.support.readers import read_json, read_tensorboard
from tests.support.servers import TensorBoard
from writers import EventStorage, JSONWriter, local_folder, open_run, read_run, read_runs
from writers.frontends import SummaryWriter
from writers.record.layout import RecordError

pytestmark = pytest.mark.services


@pytest.mark.parametrize(
    ("fault", "cause"), [("hang up", "can't be reached"), (503, "reached"), (403, "or expired")]
)
@pytest.mark.parametrize("start", [0, 10])
def test_an_outage_that_ends_loses_nothing(s3, warnings, fault, cause, start):
    def fail(_=None):
        s3.proxy.fault = fault

    def heal(run):
        assert not run.flush() and not run.flush()
        s3.proxy.fault = None
        assert run.flush()

    start and train(s3.url, 0, 20)
    fault == 403 or fail()
    assert train(s3.url, start, 50, {20: fail, 30: heal})
    s3.assert_has(points(0, start) + points(start, 50))
    (message,) = warnings
    assert s3.url in message and cause in message


def test_a_store_that_hangs_holds_up_no_step(s3):
    def hang(run):
        s3.proxy.fault = "hang"
        assert not run.flush(0.2)

    def heal(_):
        assert not s3.proxy.faults_dealt  # the request is still waiting
        s3.proxy.fault = None

    assert train(s3.url, 0, 500, {0: hang, 499: heal})
    s3.assert_has(points(0, 500))


@pytest.mark.parametrize("first_failure", [-1, 25])
def test_an_outage_to_the_end_says_how_to_send_the_rest(s3, warnings, first_failure):
    def fail(_=None):
        s3.proxy.fault = 503

    first_failure < 0 and fail()
    assert not train(s3.url, 0, 50, {first_failure: fail})
    s3.proxy.fault = None
    writers("sync", re.search(r"writers sync '(.*)' --to s3://", warnings[-1])[1], "--to", s3.url)
    s3.assert_has(points(0, 50))


def test_an_answer_that_is_lost_doubles_nothing(s3):
    lost = set()

    def loses(method, path):
        return method == "PUT" and path not in lost and not lost.add(path)

    def flush(run):
        s3.proxy.loses_an_answer = loses
        assert any(run.flush() for _ in range(5))
        s3.proxy.loses_an_answer = lambda *_: False

    assert train(s3.url, 0, 20, {5: flush, 10: flush})
    s3.assert_has(points(0, 20))
    assert len(lost) > 2


def test_a_start_in_an_outage_mixes_with_no_run_that_is_there(s3, machine, monkeypatch, warnings):
    def heal(_):
        s3.proxy.fault = None

    monkeypatch.setattr("writers.bucket.opening.RESUME_S", 0.5)
    train(s3.url, 0, 20)
    machine()
    s3.proxy.fault = 503
    with pytest.raises(RecordError, match="This machine has no copy of the run"):
        local_folder(s3.url)
    assert train(s3.url, 10, 30, {15: heal}, resume=True)
    s3.assert_has(points(0, 20), "previous/1")
    s3.assert_has(points(10, 30))
    assert f"{s3.url}/previous/1" in warnings[-1]


def test_a_read_only_bucket(s3, tmp_path, machine, warnings):
    train(s3.url, 0, 10)
    machine()
    s3.proxy.fault = lambda method, _: 403 if method in ("PUT", "DELETE") else None
    with pytest.raises(RecordError, match=r"can't be written: the key .* or may only read"):
        train(s3.url, 10, 20)
    assert s3.recorded() == points(0, 10) and not warnings
    assert not train(tmp_path / "out", 0, 5, backends=[*BACKENDS, f"{s3.root}/mirror"])
    assert read_json(tmp_path / "out").series("x") == points(0, 5)
    assert "may only read" in warnings[0] and "writers sync" in warnings[1]


def test_a_missing_bucket_is_refused_and_never_made(s3, warnings):
    uses = [read_run, read_runs, local_folder, lambda url: JSONWriter(f"{url}/metrics.json")]
    for use in [*uses, lambda url: train(url, 0, 1), lambda url: train("a", 0, 1, backends=[url])]:
        with pytest.raises(ValueError, match="there is no bucket 'mistyped'"):
            use("s3://mistyped/run")
    s3.proxy.fault = 503  # so that it can't be told at the start
    assert not train("s3://mistyped/b", 0, 2, {0: lambda _: setattr(s3.proxy, "fault", None)})
    assert "there is no bucket 'mistyped'" in warnings[-1] and "mistyped" not in s3.files.ls("")


def test_a_key_that_is_renewed_is_taken_up_and_none_is_shown(s3, tmp_path, monkeypatch, warnings):
    secret, keys, used = "wJalrXUtnFEMIsecretOfTheTest", tmp_path / "keys", set()
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY"):
        monkeypatch.delenv(f"AWS_{name}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(keys))

    def give(key):
        keys.write_text(f"[default]\naws_access_key_id={key}\naws_secret_access_key={secret}")

    def renew(run):
        s3.proxy.expired = "ASIAOLDOLDOLDOLDOLD0"
        assert not run.flush()
        give("ASIANEWNEWNEWNEWNEW0")
        assert run.flush() or run.flush()

    give("ASIAOLDOLDOLDOLDOLD0")
    assert train(s3.url, 0, 10, {5: renew}, cfg={"aws_secret_access_key": secret})
    writers("report", s3.url, "-o", "report.html")
    used = [*Path(local_folder(s3.url)).rglob("*"), *s3.copy().rglob("*"), Path("report.html")]
    text = b"".join(each.read_bytes() for each in used if each.is_file()) + str(warnings).encode()
    assert "expired" in warnings[0] and not re.search(f"{secret}|ASIA(OLD|NEW)".encode(), text)


def test_of_two_jobs_that_start_together_one_is_refused(s3):
    code = """
        import sys, time, writers
        from tests.support.buckets import train
        from writers.bucket import opening
        looked = opening._wait_for_the_rival
        def together(replica):
            looked(replica)
            open(f"ready{sys.argv[2]}", "w").close()
            while len(__import__("glob").glob("ready*")) < 2:
                time.sleep(0.001)
        opening._wait_for_the_rival = together
        def until_refused(_):
            while not __import__("os").path.exists("refused"):
                time.sleep(0.01)
        try:
            train(sys.argv[1], 0, 20, {10: until_refused}, value=int(sys.argv[2]))
        except Exception as error:
            open("refused", "w").write(str(error))
    """
    jobs = [
        threading.Thread(
            target=run_code, args=(code, s3.url, n), kwargs={"env": {"WRITERS_CACHE": f"cache{n}"}}
        )
        for n in (1, 2)
    ]
    [job.start() for job in jobs]
    [job.join() for job in jobs]
    assert Path("refused").read_text().startswith("Another run is writing")
    s3.assert_has(points(0, 20, s3.recorded()[0][1]))


@pytest.mark.parametrize(
    ("ending", "code", "status"),
    [("1 / 0", 1, "failed"), ("os.kill(os.getpid(), 15); time.sleep(60)", -15, "stopped")],
)
def test_an_end_with_no_close_sends_everything(s3, ending, code, status):
    script = f"""
        import os, sys, time, writers
        run = writers.open_run(sys.argv[1], ["json", "tensorboard"], 1)
        for step in range(50):
            run.log({{"x": 0}}, step)
        {ending}
    """
    # By a host's name, which is looked up in a thread pool.
    env = {"AWS_ENDPOINT_URL": s3.proxy.url.replace("127.0.0.1", "localhost")}
    run_code(script, s3.url, env=env, status=code)
    s3.assert_has(points(0, 50))
    assert read_run(s3.url).status == status


def assert_little_was_sent_again(s3):
    twice = s3.files.size(f"{s3.url}/metrics.json")  # if it went up just before the close
    assert s3.proxy.bytes_sent - twice < 1.35 * s3.files.du(s3.url)


def test_bytes_follow_what_is_stored_and_tensorboard_reads_the_parts(s3, monkeypatch):
    monkeypatch.setattr("writers.bucket.logs._PARTS_APART", 0)
    noise = np.random.default_rng(0)
    with open_run(s3.url, BACKENDS, 1) as run:
        for step in range(1000):
            run.log({f"v{n}": noise.random() for n in range(20)} | {"x": 0}, step)
            if step % 25 == 0:
                run.put_image("image", noise.integers(0, 256, (3, 30, 30), np.uint8))
                assert run.flush()
    assert_little_was_sent_again(s3)
    assert len(s3.proxy.requests) < 10 * 40
    copy = s3.copy()
    assert len(list(copy.glob("*tfevents*.part-*"))) > 10
    for fast in (True, False):
        with TensorBoard(copy, fast) as board:
            shown = board.read(lambda shown: len(shown.series("x")) == 1000)
        assert (shown.series("x"), len(shown.images)) == (points(0, 1000), 40)


def test_one_metric_costs_a_few_requests_a_run_and_is_cached(s3, machine, monkeypatch):
    monkeypatch.setattr("writers.record.index.SEGMENT_VALUES", 1 << 15)
    monkeypatch.setattr("writers.read.find.FRESH_S", 60)
    noise, names = np.random.default_rng(0), [f"v{n}" for n in range(20)]
    for number in range(4):
        with open_run(f"{s3.url}/{number}", ["record"]) as run:
            for step, values in enumerate(noise.random((8000, 20)).tolist()):
                run.log(dict(zip(names, values, strict=True)), step)
                assert step % 1000 or run.flush()
    machine()
    costs, waiting, most = [], [], [0]

    def slowly(method, path):
        waiting.append(path)
        time.sleep(0.1)
        most[0] = max(most[0], len(waiting))
        waiting.remove(path)

    for _ in range(2):
        monkeypatch.setattr("writers.bucket.tree._trees", {})
        s3.proxy.requests, s3.proxy.bytes_received = [], 0
        runs, s3.proxy.fault = read_runs(s3.url), slowly
        assert len(runs.scalars("v3")) == 4 * 8000
        costs.append((len(s3.proxy.requests), s3.proxy.bytes_received))
        s3.proxy.fault = None
    assert costs[0][0] <= 4 * 4 + 1 and costs[0][1] < 2 * 8 * 4 * 8000 and most[0] > 1
    assert costs[1][0] <= 2 * 4 + 1 and costs[1][1] < costs[0][1] / 10


# JSON and TensorBoard alone


def at_the_url(s3):
    return {"WRITERS": {"JSON": {"URL": s3.url}, "TENSORBOARD": {"URL": s3.url}}}


def test_a_flush_covers_a_back_end_at_a_url(s3, tmp_path):
    def check(run):
        assert run.flush()
        s3.assert_dashboards_have(points(0, 10))

    train(tmp_path / "a", 0, 20, {9: check}, cfg=at_the_url(s3))
    train(tmp_path / "another machine's", 15, 30, cfg=at_the_url(s3))
    s3.assert_dashboards_have(points(0, 15) + points(15, 30))
    train(tmp_path / "a", 0, 5, cfg=at_the_url(s3), value=9)
    s3.assert_dashboards_have(points(0, 5, 9))
    s3.assert_dashboards_have(points(0, 15) + points(15, 30), "previous/1")


def test_a_back_end_at_a_url_outlasts_an_outage(s3, tmp_path, warnings, quick_retries):
    s3.proxy.fault = 503
    assert not train(tmp_path, 0, 20, cfg=at_the_url(s3))
    (report,) = [line for line in warnings if line.startswith("TensorboardWriter did not")]
    assert read_tensorboard(Path(re.search(r"the files in (\S+)", report)[1])).steps("x")[-1] == 19
    s3.proxy.fault = None
    for backend in ("json", "tensorboard") * 2:
        writers("sync", tmp_path, "--to", backend)
    s3.assert_dashboards_have(points(0, 20))


def test_a_long_json_file_is_extended_not_sent_again(s3):
    names = {f"{number:0200}": 1 for number in range(2000)}  # 0.4 MB a row
    with EventStorage() as storage, JSONWriter(f"{s3.url}/metrics.json") as writer:
        for step in range(20):
            storage.put_scalars(x=0, **names)
            writer.write()
            storage.step()
            assert step < 14 or storage.flush()
            if step == 14:  # S3 can't extend a shorter one
                sent, stored = s3.proxy.bytes_sent, s3.files.du(s3.url)
    assert s3.proxy.bytes_sent - sent < 1.2 * (s3.files.du(s3.url) - stored)
    assert read_json(s3.copy()).series("x") == points(0, 20)


def test_a_flush_of_a_summary_writer_sends_no_json_again(s3):
    with SummaryWriter(s3.url, backends=BACKENDS) as writer:
        for step in range(30):
            for number in range(20):
                writer.add_scalar(f"{number:0200}", number, step)
            writer.flush()
    assert_little_was_sent_again(s3)


def test_a_reader_gives_up_on_a_store_that_hangs(s3, monkeypatch):
    monkeypatch.setattr("writers.bucket.store._PATIENCE_S", 0.2)
    s3.proxy.fault = "hang"
    with pytest.raises(RecordError, match="it doesn't answer"):
        read_run(s3.url)
