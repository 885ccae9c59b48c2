"""Secrets are masked before they are stored or shown."""

import re

import pytest

from tests.support.processes import run_code
from tests.support.readers import read_wandb
from writers import open_run, read_run
from writers.cli.main import main
from writers.frontends import SummaryWriter, wandb
from writers.masking import mask_command, mask_config, mask_text


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("--hf-token abc --lr 1", "--hf-token *** --lr 1"),
        ("--password=abc db.PASSWORD=x", "--password=*** db.PASSWORD=***"),
        ("WANDB.SETTINGS.API_KEY abc", "WANDB.SETTINGS.API_KEY ***"),
        ('--settings {"api_key":"abc"}', '--settings {"api_key":"***"}'),
        ("https://me:abc@example.com/a?token=abc&b=1", "https://***@example.com/a?token=***&b=1"),
        ("--login hf_" + "a" * 30, "--login ***"),
        (
            "--tokenizer gpt2 --max-tokens 5 --monkey 1",
            "--tokenizer gpt2 --max-tokens 5 --monkey 1",
        ),
        ("--use-auth --epochs 3", "--use-auth --epochs 3"),
    ],
)
def test_tokens_and_passwords_are_masked(typed, kept):
    assert " ".join(mask_command(typed.split())) == kept


SECRET = ["token", "hf_token", "hubToken", "api-key", "OPENAI_API_KEY", "db.password", "passwd"]
SECRET += ["aws_secret_access_key", "client_secret", "Authorization", "slack_webhook_url"]
PLAIN = ["max_tokens", "tokenizer", "pad_token", "eos_token_id", "key", "sort_key", "author"]


@pytest.mark.parametrize("name", SECRET + PLAIN)
def test_a_name_is_judged_the_same_wherever_it_stands(name):
    forms = [
        mask_config({"outer": [{name: "sesame"}]}),
        mask_config({"argv": ["--lr", "1", f"{name}=sesame"]}),
        mask_command([f"--{name}=sesame"]),
        mask_text(f"ValueError: {{'{name}': 'open sesame'}} at https://a/b?x=1&{name}=sesame"),
    ]
    assert ["sesame" in str(form) for form in forms] == [name in PLAIN] * len(forms)


def test_class_names_and_numbers_stay():
    config = {"classes": ["token", "cat"], "token": 5, "use_auth": True, "url": "s3://a/b@c"}
    assert mask_config(config) == config


def test_no_file_and_no_command_has_a_secret(tmp_path, capsys):
    cfg = {"hf_token": "sesame", "db": "postgres://me:sesame@db/x", "max_tokens": 5}
    folder = tmp_path / "runs/a"
    with (
        pytest.raises(OSError),
        open_run(folder, ["tensorboard", "wandb", "record"], cfg=cfg) as run,
    ):
        run.log({"loss": 1})
        run.put_hparams({"optimiser": {"api_key": "sesame"}})
        raise OSError("can't reach " + cfg["db"])
    with SummaryWriter(tmp_path / "runs/b") as writer:
        writer.add_hparams({"password": "sesame"}, {"loss": 1})
    ours = wandb.init(log_dir=tmp_path / "runs/c", dir=tmp_path / "runs", config=cfg)
    ours.config.update({"secret": "sesame"})
    assert ours.config.hf_token == ours.config["secret"] == "sesame"
    ours.finish()
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"sesame" in p.read_bytes()]

    (theirs := tmp_path / "runs/theirs").mkdir()
    (theirs / "metrics.json").write_text('{"iteration": 0, "loss": 1}\n')
    (theirs / "config.yaml").write_text("hf_token: sesame\n")
    main(["report", str(tmp_path / "runs"), "-o", str(tmp_path / "report.html")])
    for command in ("runs", "show"):
        main([command, str(tmp_path / "runs")])
    assert "sesame" not in capsys.readouterr().out + (tmp_path / "report.html").read_text()
    assert read_run(folder).config["max_tokens"] == 5


def test_a_section_makes_its_values_secret_and_a_placeholder_is_none():
    secret = {"wandb": {"key": "a"}, "db": {"pass": "a"}, "credentials": {"x": {"y": "a"}}}
    secret |= {"password": "$ecret1", "api_keys": ["a"], "secrets": {"x": "a"}, "comet_key": "a"}
    assert not re.search(r"'a'|ecret1", str(mask_config(secret)))
    plain = {"token": "${oc.env:TOKEN}", "api_key": "<yours>", "sort": {"key": "a"}}
    plain |= {"instance_token": "sks", "hf_token": "$HF_TOKEN", "password": ""}
    assert mask_config(plain) == plain


@pytest.mark.libraries
def test_wandb_is_not_given_a_command_with_a_secret(tmp_path):
    code = "import sys, writers; writers.open_run(sys.argv[1], ['wandb']).log({'loss': 1})"
    run_code(code, tmp_path, "--hf-token", "sesame")
    assert read_wandb(tmp_path).series("train/loss") == [(0, 1)]
    assert not [path for path in tmp_path.rglob("*.*") if b"sesame" in path.read_bytes()]


@pytest.mark.parametrize("name", SECRET)
@pytest.mark.parametrize("value", [123456, 4711, 10**20, "/tmp/sesame", "/home/me/sesame"])
def test_a_secret_may_look_like_a_number_or_a_path(name, value):
    forms = [mask_config({name: value}), mask_command([f"--{name}={value}"])]
    forms += [mask_text(f"{name}{sign}{value}") for sign in ("=", ": ", "\n  = ")]
    assert not [form for form in forms if str(value) in str(form)]


def test_a_measure_is_no_secret_unless_it_is_a_password():
    for line in ("ms/token: 3", "ms/token: 1250.5", "loss/token=2e-05", "s/token: -"):
        assert mask_text(line) == line
    assert mask_text("pwd=12 password: 1.5") == "pwd=*** password: ***"
