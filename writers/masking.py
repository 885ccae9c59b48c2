"""Taking tokens and passwords out of what is stored or shown."""

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import Any

MASK = "***"

# How the name of a secret ends. A bare "key" or "token" says little: sort_key, pad_token.
_ALWAYS = "passwords?|passwd|passphrase|pwd|secrets?|credentials?|authorization|apikey"
_ALWAYS += "|webhook(_url)?|notify"
_KEYS = "api|access|account|app|auth|client|encryption|license|master|private|secret|signing|wandb"
_KEYS += "|openai|anthropic|hf|aws|subscription|comet|neptune|mlflow|clearml|kaggle|azure|roboflow"
_NAME = re.compile(
    rf"(^|_)({_ALWAYS}|auth|(db|database|user|smtp|mail|proxy)_pass|({_KEYS})_key(s|_id)?|[a-z]*token)(_?\d+)?$"
    r"|(password|secret)$"
)
_OF_A_TOKENISER = re.compile(
    r"(^|_)(pad|padding|[beu]os|unk|unknown|sep|cls|class|mask|masked|blank|start|end|stop|special"
    r"|image|video|audio|prefix|suffix|middle|placeholder|initializer|modifier|first|last|next|per"
    r"|eo[a-z]|bo[a-z]|sos|delimiter|lang|task|split|dist|prompt|text|think|tool|instance|concept)_?token(_?\d+)?$"
)
_OF_SECRETS = re.compile(r"(secrets|credentials?|passwords|api_?keys)$", re.IGNORECASE)
_NO_SECRET = re.compile(r"(?i:|none|null|true|false)|<.*>|\[\w+\]|\$\{.*\}|\$[A-Z_]+")  # yet
_ASSIGNED = re.compile(  # token=x, {"token": "x y"}, Authorization: Bearer x
    r"""(?<![\w.-])(?P<lead>(?P<name>[\w.-]{1,80})["']?\]?(?:: (?:str|bytes)(?= =))?"""
    r"""\s{0,40}[=:](?!//)\s{0,9})"""
    r"""(?=(?P<value>"[^"\n]+"|'[^'\n]+'|(?:(?:Bearer|Basic|Token) )?[^\s"'&,;(){}\[\]]+))"""
)
_AFTER_A_FLAG = re.compile(
    r"""(?<![\w-])(--[\w-]{1,80})(['"], ['"]|[ \t]+["']?)([^\s"'$<\\-][^\s"']*)"""
)
_A_MEASURE = re.compile(r"-|-?(\d{1,3}|\d{1,9}\.\d+)(e[-+]?\d{1,3})?\.?")  # ms/token: 3.5
_IN_A_LOGIN = re.compile(r"""(?<=login\(key=["'])[^"'\n]+|(?<=wandb login )\w{20,}""")
_IN_A_URL = re.compile(r"(?<=://)[^/\s\"']+(?=@)|(?<=[?&]key=)[^\s\"'&]+|(?<=[?&]sig=)[^\s\"'&]+")
_SELF_EVIDENT = re.compile(
    r"\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|wandb_v1_|xox[abps]-)(?=[a-z_-]*[A-Z\d]|[a-z]{30})"
    r"[\w-]{20,}|\bA[KS]IA[A-Z\d]{16}\b|(?<=Signature=)[^\s\"'&]+|(?<=hooks\.slack\.com/)[\w/]+"
    r"|(?:(?<=slack://)|(?<=discord://)|(?<=tgram://)|(?<=/api/webhooks/))[^\s\"',\]]+"
)


@lru_cache(maxsize=1 << 12)
def is_secret(name: Hashable) -> bool:
    """By a key or an option, such as ``hf_token``, ``dbPassword`` or ``--api-key``."""
    words = re.sub(r"[^a-z\d]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(name)).lower())
    return bool(_NAME.search(words)) and not _OF_A_TOKENISER.search(words)


def _is_a_measure(name: object, value: object) -> bool:
    """A fraction, or too short for a secret. A password may be any number."""
    return bool(_A_MEASURE.fullmatch(str(value))) and not re.search("(?i)pass|pwd", str(name))


def mask_text(text: str, only_quoted: bool = False) -> str:
    """Of a traceback, a message or one value."""
    pieces, done = [], 0
    for found in _ASSIGNED.finditer(text):
        quote = found["value"][0] if found["value"][0] in "\"'" else ""
        if _is_a_measure(found["name"], found["value"]):
            continue
        if found.start() >= done and (quote or not only_quoted) and is_secret(found["name"]):
            pieces += [text[done : found.end()], quote, MASK, quote]
            done = found.end("value")
    text = "".join([*pieces, text[done:]])
    if "--" in text and not only_quoted:
        text = _AFTER_A_FLAG.sub(lambda e: e[1] + e[2] + MASK if is_secret(e[1]) else e[0], text)
    return _SELF_EVIDENT.sub(MASK, _IN_A_URL.sub(MASK, _IN_A_LOGIN.sub(MASK, text)))


def mask_code(text: str) -> str:
    """In Python, only a quoted value can be a secret."""
    return mask_text(text, only_quoted=True)


def secrets_in(words: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Those of a command and its environment, which its output may show in any form."""
    pairs = zip(words, mask_command(words), strict=True)
    found = [word.rpartition("=")[2] for word, masked in pairs if masked.rpartition("=")[2] == MASK]
    found += [value for name, value in variables.items() if is_secret(name) and name != "PWD"]
    return [each for each in found if len(each) >= 8 and not each.startswith("/")]


def mask_command(words: Sequence[str]) -> list[str]:
    """A secret may follow its option, or its config key."""

    def masked(before: str, word: str) -> str:
        is_a_name = re.fullmatch(r"[-+~\w.]+", before) and not word.startswith("--")
        if is_a_name and (is_secret(before) or before.lower() == "--key"):
            return MASK
        name, equals, _ = word.partition("=")
        is_assigned = equals and re.fullmatch(r"[-+~\w.]+", name)
        return f"{name}={MASK}" if is_assigned and is_secret(name) else mask_text(word)

    return [masked(*pair) for pair in zip(["", *words], words, strict=False)]


def mask_config(value: Any, key: object = "") -> Any:
    """A copy of nested dicts and lists."""
    if isinstance(value, dict):
        return {name: mask_config(each, _within(key, name)) for name, each in value.items()}
    if isinstance(value, list | tuple):
        if not is_secret(key) and all(isinstance(each, str) for each in value):  # as argv is
            return _mask_words(value)
        return type(value)(mask_config(each, key) for each in value)
    if isinstance(value, str):
        return MASK if is_secret(key) and not _NO_SECRET.fullmatch(value) else mask_text(value)
    is_a_pin = type(value) is int and is_secret(key) and not _is_a_measure(key, value)
    return MASK if is_a_pin else value


def _within(section: object, name: object) -> object:
    """The name to judge a value by: ``wandb.key`` is a secret, as is all under ``credentials``."""
    if _OF_SECRETS.search(str(section)):
        return section
    return f"{section}_{name}" if str(name).lower() in ("key", "pass") else name


def _mask_words(words: Any) -> Any:
    """A list of class names may have "token" in it."""
    is_a_command = any(word.startswith("--") for word in words)
    return type(words)(mask_command(words) if is_a_command else map(mask_text, words))
