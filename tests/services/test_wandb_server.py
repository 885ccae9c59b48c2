"""The real client, and its own `sync` and `clean`, against the stand-in for W&B's server."""

import json
import signal
import textwrap

import pytest

from tests.support.processes import run_code, run_python, start_code, wait_until
from tests.support.readers import read_wandb, wandb_runs
from tests.support.versions import needs, needs_a_prompt_wandb
from tests.support.wandb_calls import plain
from tests.support.wandb_server import WandbServer
from writers import read_run

pytestmark = pytest.mark.services

JOB = """
import json, os, signal, sys, time, numpy, wandb, writers
folder, start, stop = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
def wait_for(name):
    print("waiting for", name, flush=True)
    while not os.path.exists(f"{{folder}}/{{name}}"):
        time.sleep(0.01)
{before}
with writers.open_run(folder, {backends}, 5, start, cfg={{"WANDB": {section}}}) as storage:
    for step in range(start, stop):
        storage.put_scalar("x", step, smoothing_hint=False)
        storage.step()
{each}
"""
STEPS = list(range(4, 40, 5))
needs_offline_resume = needs("wandb", "0.32", "offline resume")
needs_a_quick_login = needs("wandb", "0.32", "login that gives up quickly")


@pytest.fixture
def server():
    with WandbServer() as server:
        yield server


def launch(folder, start=0, stop=40, env=None, each="", before="", record=True, **section):
    backends, each = ["wandb", *["record"] * record], textwrap.indent(each, " " * 8)
    code = JOB.format(before=before, each=each, backends=backends, section=section)
    return start_code(code, folder, start, stop, env=env)


def train(*arguments, status=0, **options):
    return launch(*arguments, **options).finish(status)


def upload(folder, server):
    for each in sorted(folder.glob("wandb/offline-run-*")):
        run_python("-m", "wandb", "sync", each, env=server.env, cwd=folder)


def our_sync(folder, server, *options, status=0):
    words = ["-m", "writers.cli", "sync", folder, "--to", "wandb", *options]
    return run_python(*words, env=server.env, status=status)


def only_run(server):
    (run,) = server.runs.values()
    return run


def test_offline_attempts_upload_as_one_history(tmp_path, server):
    train(tmp_path, 0, 30)
    train(tmp_path, 20, 40)
    upload(tmp_path, server)
    assert [(row["_step"], row["x"]) for row in only_run(server).history] == [(s, s) for s in STEPS]


@needs_offline_resume
def test_so_they_do_with_only_wandb_run_id_to_join_them(tmp_path, server):
    options = {"env": {"WANDB_RUN_ID": "mine"}, "each": "wandb.log({'own': step})"}
    for number, (start, stop) in enumerate([(0, 20), (20, 40)]):
        train(tmp_path / str(number), start, stop, record=False, **options)
        upload(tmp_path / str(number), server)
    history = server.runs["mine"].history
    assert [row["x"] for row in history if "x" in row] == STEPS
    assert [row["own"] for row in history if "own" in row] == list(range(40))


def test_our_sync_uploads_a_run_that_was_kept_offline(tmp_path, server):
    train(tmp_path, each="step == 7 and storage.put_image('image', numpy.eye(2))")
    assert "'wandb sync' of that folder would then double" in our_sync(tmp_path, server)
    shown = only_run(server).read()
    assert (shown.steps("x"), list(shown.images)) == (STEPS, [("image", 8)])


@pytest.mark.parametrize("mode", ["online", "offline"])
@pytest.mark.parametrize("whose", ["ours", "the user's"])
def test_the_user_finishes_the_run_before_our_close(tmp_path, server, mode, whose):
    before = "" if whose == "ours" else "wandb.init(dir=folder)"
    env = server.env | {"WANDB_MODE": mode}
    output = train(tmp_path, 0, 38, env, "step == 22 and wandb.finish()", before)
    shown = only_run(server).read() if mode == "online" else read_wandb(tmp_path)
    assert shown.steps("x") == [*STEPS[:-1], 37] and "WandbWriter" not in output
    assert len({run.info.run_id for run in wandb_runs(tmp_path)}) == 1


def test_the_users_next_run_is_the_users_own(tmp_path):
    each = "if step == 22: wandb.finish()\n"
    each += "if step == 32: time.sleep(1); wandb.init(dir=folder, id='next').finish()"
    train(tmp_path, each=each)
    assert read_wandb(tmp_path).steps("x") == STEPS
    assert [run.rows for run in wandb_runs(tmp_path) if run.info.run_id == "next"] == [[]]


@pytest.mark.parametrize("mode", ["online", "offline"])
@pytest.mark.parametrize("own_step", ["step", "step * 1000"])
def test_the_users_own_steps_lose_and_double_no_row(tmp_path, server, mode, own_step):
    """The user logs for a step after our write of it."""
    each = f"if step % 10 == 9: time.sleep(0.3); wandb.log({{'own': step}}, step={own_step})"
    for start, stop in [(0, 20), (20, 40)]:
        train(tmp_path, start, stop, server.env | {"WANDB_MODE": mode}, each)
    rows = [row for run in wandb_runs(tmp_path) for row in run.rows]
    rows = only_run(server).history if mode == "online" else rows
    assert [row["x"] for row in rows if "x" in row] == STEPS
    assert [row["own"] for row in rows if "own" in row] == [9, 19, 29, 39]


@needs_offline_resume
@pytest.mark.parametrize(
    ("first", "then"), [("offline", "offline"), ("offline", "online"), ("online", "offline")]
)
def test_wandb_clean_before_a_resume_doubles_nothing(tmp_path, server, first, then):
    train(tmp_path, 0, 30, server.env | {"WANDB_MODE": first})
    upload(tmp_path, server)
    run_python("-m", "wandb", "clean", "--min-hours=0", "--force", cwd=tmp_path)
    assert not wandb_runs(tmp_path)
    train(tmp_path, 20, 40, server.env | {"WANDB_MODE": then})
    upload(tmp_path, server)
    assert only_run(server).read().steps("x") == STEPS


@needs("wandb", "0.19.9", "shared mode")
def test_shared_mode_logs_and_resumes(tmp_path, server):
    for start, stop in [(0, 30), (20, 40)]:
        assert "WandbWriter" not in train(tmp_path, start, stop, server.env, MODE="shared")
    assert only_run(server).read().steps("x") == STEPS


KILL = """if step == 39:
    print("flushed:", storage.flush(), flush=True)
    import contextlib, psutil
    for each in [*psutil.Process().children(True), psutil.Process()]:
        with contextlib.suppress(psutil.NoSuchProcess): each.kill()"""


@pytest.mark.parametrize(
    ("before", "answer"),
    [
        pytest.param("", True, marks=needs_a_prompt_wandb),
        ("wandb.init(dir=folder)", False),  # which writes its log every 15 s, or never
    ],
)
def test_a_flush_with_no_record_tells_the_truth(tmp_path, before, answer):
    output = train(tmp_path, each=KILL, before=before, record=False, status=-signal.SIGKILL)
    assert f"flushed: {answer}" in output
    assert (read_wandb(tmp_path).steps("x") == STEPS) == answer
    assert answer or "the record makes up for that" in output


def test_the_record_makes_up_for_wandbs_buffer(tmp_path):
    before = "wandb.init(dir=folder, id='mine')"
    assert "flushed: True" in train(tmp_path, each=KILL, before=before, status=-signal.SIGKILL)
    train(tmp_path, 40, 45, before=before)
    assert read_wandb(tmp_path).steps("x") == [*STEPS, 44]


@pytest.mark.parametrize("failure", [401, pytest.param(503, marks=needs_a_quick_login)])
def test_a_wrong_key_or_a_server_that_is_down_means_one_message_and_offline(
    tmp_path, server, failure
):
    server.failure = failure
    output = train(tmp_path, env=server.env | {"WANDB_INIT_TIMEOUT": "3"})
    assert output.count("so this run is kept offline") == 1 and "WandbWriter" not in output
    assert read_wandb(tmp_path).steps("x") == STEPS
    assert len(list(tmp_path.glob("wandb/*run-*"))) <= 2
    assert "did not take" in our_sync(tmp_path, server, "WANDB.SETTINGS.init_timeout=2", status=1)
    server.failure = None
    our_sync(tmp_path, server)
    assert only_run(server).read().steps("x") == STEPS


@needs("wandb", "0.27", "finish_timeout")
@pytest.mark.parametrize("ends", [True, False])
def test_an_outage_in_the_middle(tmp_path, server, ends):
    """One that ends heals by itself. One that outlasts the run needs `sync`."""
    each = "if step in (10, 30): wait_for(step)"
    job = launch(
        tmp_path, env=server.env, each=each, SETTINGS={"finish_timeout": 40 if ends else 2}
    )
    for step, failure in [(10, 503), (30, None if ends else 503)]:
        wait_until(lambda: f"waiting for {step}" in job.output)  # noqa: B023
        server.failure = failure
        (tmp_path / str(step)).touch()
    assert (f"writers sync {tmp_path} --to wandb" in job.finish()) != ends
    server.failure = None
    for _ in range(0 if ends else 2):
        our_sync(tmp_path, server)
    assert only_run(server).read().steps("x") == STEPS


def test_wandb_dir_takes_the_files_and_each_run_resumes_its_own(tmp_path):
    (tmp_path / "shared").mkdir()
    env = {"WANDB_DIR": tmp_path / "shared"}
    for name, start, stop in [("a", 0, 30), ("b", 0, 5), ("a", 20, 40)]:
        train(tmp_path / name, start, stop, env)
    first, other, second = wandb_runs(tmp_path / "shared")
    assert first.info.run_id == second.info.run_id != other.info.run_id
    assert [row["x"] for row in first.rows + second.rows] == STEPS
    assert not wandb_runs(tmp_path / "a")


@needs("wandb", "0.32", "netrc entry with a port")
def test_a_base_url_in_the_settings_finds_its_login(tmp_path, server):
    netrc = tmp_path / "netrc"
    netrc.write_text(f"machine {server.url.removeprefix('http://')} login user password {'a' * 40}")
    # Whatever a fault here falls back on must stay on this machine too.
    with WandbServer() as default:
        env = default.env | {"WANDB_API_KEY": None, "NETRC": netrc}
        assert "logged in" not in train(tmp_path, env=env, SETTINGS={"base_url": server.url})
    assert only_run(server).read().steps("x") == STEPS and not default.runs


@pytest.mark.parametrize("is_resume", [False, True])
def test_a_late_value_does_not_become_the_summary(tmp_path, server, is_resume):
    code = f"""
        import sys, writers
        for start in {[0, 40] if is_resume else [0]}:
            with writers.open_run(sys.argv[1], ["wandb", "record"], 1, start) as storage:
                if not start:
                    storage.put_scalar("AP", 39, False, cur_iter=39)
                    storage.step()
                if start or not {is_resume}:
                    storage.put_scalar("AP", 9, False, cur_iter=9)
    """
    run_code(code, tmp_path, env=server.env)
    assert only_run(server).read().steps("AP") == [9, 39]
    assert only_run(server).summary["AP"] == 39


@needs_a_prompt_wandb
def test_with_no_record_a_resume_names_the_rows_that_a_kill_kept_back(tmp_path, server):
    each = f"step == 1 and wait_for('outage')\n{KILL}"
    job = launch(tmp_path, env=server.env, each=each, record=False)
    wait_until(lambda: "waiting for" in job.output)
    server.failure = 503
    (tmp_path / "outage").touch()
    assert "flushed: True" in job.finish(-signal.SIGKILL)
    server.failure = None
    assert "To upload them: wandb sync" in train(tmp_path, 40, 45, env=server.env, record=False)


SCRIPT = """
import json, sys, wandb
from tests.support.wandb_calls import play
if sys.argv[1] == "ours":
    from writers.frontends import wandb
results = []
try:
    wandb.init(project="test", id="absent", resume="must")
except Exception as error:
    results.append(type(error).__name__)
for seed in range(4):  # each run is resumed once, the second in a folder that doesn't have it
    options = {"id": f"run{seed // 2}", "resume": "allow", "dir": "." if seed < 3 else "elsewhere"}
    results.append(repr(play(wandb, 100 + seed, 25, False, mode="online", **options)))
json.dump(results, open("results.json", "w"))
"""


def test_the_drop_in_sends_the_server_what_the_real_client_does(tmp_path):
    seen = []
    for name in ("real", "ours"):
        (tmp_path / name / "elsewhere").mkdir(parents=True)
        with WandbServer() as server:
            run_code(SCRIPT, name, cwd=tmp_path / name, env=server.env)
        runs = [[e.history, e.summary, e.config, e.exit_code] for e in server.runs.values()]
        seen.append([json.loads((tmp_path / name / "results.json").read_text()), *plain(runs)])
    assert seen[1] == seen[0] and seen[0][0][0] == "UsageError"
    assert all(history and summary and config for history, summary, config, _ in seen[0][1:])
    steps = read_run(tmp_path / "ours/elsewhere/runs/run1").scalars().step
    assert steps.max() > read_run(tmp_path / "ours/runs/run1").scalars().step.max()


def test_the_drop_in_makes_up_for_what_a_kill_kept_from_the_server(tmp_path, server):
    code = """
        import os, sys, psutil
        from writers.frontends import wandb
        run = wandb.init(project="test", id="a", resume="allow")
        for step in range(*map(int, sys.argv[1:])):
            wandb.log({"x": step}, step=step)
        if not run.resumed:
            run.flush()
            for process in [*psutil.Process().children(recursive=True), psutil.Process()]:
                process.kill()
    """
    run_code(code, 0, 30, cwd=tmp_path, env=server.env, status=-9)
    assert len(only_run(server).history) < 20
    run_code(code, 20, 40, cwd=tmp_path, env=server.env)
    assert [(row["_step"], row["x"]) for row in only_run(server).history] == [
        (s, s) for s in range(40)
    ]
