"""What a metric's name says: which way is better, how much it matters, and its family."""

import fnmatch
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from writers.events.names import OF_A_CLASS, Series
from writers.read.configs import sort_key

_MIN_NUMBERED, _MIN_SHARING_A_PREFIX = 4, 25  # members of a family

_VALIDATION = ("val", "valid", "validation", "eval")


def _any_of(words: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(words.split())})\b".replace("_", " "))


_LOSS = _any_of(
    r"loss\w* (?!gloss)\w*loss nll xent cross_?entropy b?ce cost "
    r"neg(ative)?_log_?likelihood"
)
_LOWER = _any_of(
    r"err errors? [cwetd]er perplexity ppl bp[bcd] n?r?ms(l)?e rmsd s?ma[ps]?e crps mcd mean_rank "
    r"l_[12] kld? fid kid fvd lpips "
    r"dists niqe ece brier epe [af]de n?me mpjpe abs_rel chamfer hausdorff hd dist distance "
    r"divergence regret false_\w+ f[pn]r miss time runtime latency duration"
)
# The main scores, as a practitioner would prefer them. Each is all of a name, less its phase.
_SCORES = [
    re.compile(each.replace("_", " "))
    for each in (
        r"pq",
        r"(coco_)?(bbox_|box_|segm_|mask_|keypoints_)?m?ap(_50_95(_[bmp])?|_0_5_0_95)?",
        r"m_?iou|mean_io_?u|(class_)?iou|jaccard(_index)?",
        r"(m_?|mean_)?dice(_score|_metric|_coef)?",
        r"(coco_)?(bbox_|box_|segm_)?m?ap_(50|0_5)(_[bmp])?",
        r"(average_|avg_|mean_)?(test_|100_)?(ep_|episode_|episodic_)?(returns?|rewards?|rew|ret)(_mean)?",
        r"success(_rate)?",
        r"perplexity|ppl|bp[bc]",
        r"(sacre_?)?bleu(_4)?|rouge_?l(sum)?|[wc]er|fid|psnr|cider",
        r"(macro_|micro_)?f_1(_score|_macro|_micro)?",
        r"((accuracy|acc)_)?top_1(_acc|_accuracy)?|(acc|prec)_1",
        r"((mean|binary|multiclass|(sparse_)?categorical)_)?(acc|accuracy)",
        r"(roc_)?auc(_[1-9])?|auroc",
    )
]
_OF_RETURNS = 5  # an agent is judged by the returns of its training too
_MEAN = _any_of(r"mean avg average")
_SPEED = _any_of(r"per_(s|sec|second) fps sps throughput speed mfu t?flops (it|\w+s)_(s|sec)$")
_DURATION = _any_of(r"ms (s|sec|secs|seconds?)_per")
_HIGHER = _any_of(
    r"m?a[pr][sml]? m?acc accuracy \w*iou m?dice precision recall f_1 \w*score top_[15] ret "
    r"[prs]q auc auroc auprc \w*bleu rouge\w* meteor cider psnr ssim returns? rewards? rew success "
    r"exact_match em mrr ndcg hits mcc matthews pearson\w* spearman\w* r_2 "
    r"explained_variance jaccard io_u prec fitness"
)
_EVALUATION = _any_of(r"val valid validation eval evaluation test dev hparam ^metrics")
_TASKS = _any_of(r"bbox segm keypoints sem_seg panoptic_seg coco m?ap m_?iou")
_PHASE = _any_of(
    r"train training total main step epoch val valid validation eval evaluation test dev hparam"
)
_RATE = _any_of(r"lr learning_rate")
_HOUSEKEEPING = _any_of(r"time runtime per_second memory mem flos system")
_COUNTER = re.compile(
    r"(^|/)(eta_seconds|epoch|(global_)?step|iter(ation)?|hp_metric|total_flos|iterations|\w*timesteps|n_updates|n_parameters)$|^(system|norm)/"
)
_SETTING = _any_of(r"(scale|weight|coef)$")
_NO_BEST = _any_of(r"momentum norm memory mem scale ^num (samples|examples|tokens|count|size)$")
_NO_PHASE = re.compile(r"(accuracy|coco|rollout|charts)/")
_OF_A_FOLD = re.compile(r"(fold|seed)_?\d+/.", re.I)
_GLUED = re.compile(r"\b(train|valid|val|test|v)(?=(loss|acc|accuracy|auc|iou|dice|err)\b)")
_SHORT = {"tr": "train", "va": "val", "vl": "val", "v": "val", "te": "test"}  # as a first word
_IN_A_SUB_RUN = re.compile(r"(.+)_([^/]+)/\1")  # as `SummaryWriter.add_scalars` names it


class Rank(IntEnum):
    """In the order in which names are shown."""

    DEFINED, SCORE, EVALUATION_LOSS, LOSS = range(4)
    OTHER_EVALUATION, OTHER_LOSS, OTHER, RATE, HOUSEKEEPING = range(4, 9)


class Family(NamedTuple):
    """Names that differ in a class, a layer or a number. `members` has what each differs in."""

    title: str
    members: dict[str, str]
    is_of_classes: bool


class Arranged(NamedTuple):
    singles: list[str]  # the most important first
    families: list[Family]


@lru_cache(maxsize=1 << 16)
def _words(name: str) -> str:
    """``val/meanIoU50`` gives ``val mean iou 50``."""
    name = re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=[A-Z][a-z])(?=[A-Z][a-z])", " ", name)
    words = _GLUED.sub(r"\1 ", " ".join(re.findall(r"[a-z]+|\d+", name.lower())))
    first, space, rest = words.partition(" ")
    return _SHORT.get(first, first) + space + rest if rest and name[:2] != "v_" else words


def _plain(name: str) -> str:
    """``loss_val/loss`` gives ``loss/val``."""
    found = _IN_A_SUB_RUN.fullmatch(name)
    return f"{found[1]}/{found[2]}" if found else name


def _of_a_class(name: str) -> tuple[str, str] | None:
    """The metric and the class, whose name may have a slash. ``acc-val`` has none."""
    for start in [0, *(found.end() for found in re.finditer("/", name))]:
        if (found := OF_A_CLASS.fullmatch(name, start)) and not _PHASE.fullmatch(found[2]):
            return name[:start] + found[1], found[2]
    return None


def direction(series: Series) -> str | None:
    """``min`` or ``max``, or None for such as a learning rate."""
    return "max" if is_guessed(series) else series.best or _direction(series.name)


def is_guessed(series: Series) -> bool:
    """Whether nothing says which way is better."""
    return not series.best and _direction(series.name) == "unknown"


@lru_cache(maxsize=1 << 16)
def _direction(name: str) -> str | None:
    if _of_a_class(name):
        return "max"
    parts = [_words(part) for part in name.split("/")]
    if _SPEED.search(words := _words(name)) and not (
        _LOSS.search(words) or _LOWER.search(parts[-1])
    ):
        return "min" if _DURATION.search(words) else "max"
    if {"loss", "losses"} & set(parts) and "explained" not in words:
        return "min"
    if _COUNTER.search(name.lower()):
        return None
    for part in reversed(parts):
        is_scored = _LOSS.search(part) or _HIGHER.search(part)
        if _SETTING.search(part) or (_NO_BEST.search(part) and not is_scored):
            return None
        for pattern, end in [(_LOSS, "min"), (_LOWER, "min"), (_HIGHER, "max"), (_RATE, None)]:
            if pattern.search(part):
                return end
    return "unknown"


def is_evaluation(name: str) -> bool:
    words = _words(name)
    is_task = _TASKS.search(words) and not _LOSS.search(words) and "train" not in words
    return bool(_EVALUATION.search(words) or is_task or _of_a_class(name))


def is_a_mean_return(name: str) -> bool:
    """Of many episodes."""
    return _preference(name) == _OF_RETURNS and bool(_MEAN.search(_words(name)))


def rank(series: Series) -> Rank:
    return Rank.OTHER if series.family else Rank.DEFINED if series.best else rank_of(series.name)


def is_a_setting(name: str) -> bool:
    return bool(_SETTING.search(_words(name)))


def is_a_loss(name: str) -> bool:
    return bool(_LOSS.search(_words(name)))


@lru_cache(maxsize=1 << 16)
def rank_of(name: str) -> Rank:
    name = _plain(name)
    words, is_evaluated = _words(name), is_evaluation(name)
    core = _core(name)
    if _LOSS.search(words):
        if _LOSS.fullmatch(core):
            return Rank.EVALUATION_LOSS if is_evaluated else Rank.LOSS
        return Rank.OTHER_LOSS
    if _RATE.search(words):
        return Rank.RATE
    is_of_time = (_HOUSEKEEPING.search(words) or _SPEED.search(words)) and not _of_a_class(name)
    if _COUNTER.search(name.lower()) or is_of_time:
        return Rank.HOUSEKEEPING
    place = _preference(name)
    if is_evaluated:
        return Rank.SCORE if place < len(_SCORES) else Rank.OTHER_EVALUATION
    is_bare = any(each.fullmatch(words) for each in _SCORES) or (
        _NO_PHASE.match(name) and place < len(_SCORES)
    )
    return Rank.SCORE if is_bare or place == _OF_RETURNS else Rank.OTHER


def _core(name: str) -> str:
    return " ".join(_PHASE.sub("", _words(name)).split())


@lru_cache(maxsize=1 << 16)
def _preference(name: str) -> int:
    """Its place among the main scores. Only the end of its path has to be one."""
    forms = {_core(_plain(name)), _core(name.rpartition("/")[2])}
    forms = set() if _of_a_class(name) else forms
    found = (n for n, each in enumerate(_SCORES) if any(map(each.fullmatch, forms)))
    return next(found, len(_SCORES))


def ranked(series: Iterable[Series]) -> list[str]:
    """Validation comes before a test set, since it is what runs are chosen by."""

    def key(each: Series) -> tuple[object, ...]:
        is_second = rank(each) <= Rank.LOSS and "test" in _words(each.name).split()
        place = _preference(each.name) if rank(each) == Rank.SCORE else 0
        return rank(each), not is_evaluation(each.name), is_second, place, sort_key(each.name)

    every = list(series)
    members = [each.name for each in every if each.family]  # too many to read each one's name
    singles = sorted([each for each in every if not each.family], key=key)
    count = sum(rank(each) <= Rank.OTHER for each in singles)
    return [e.name for e in singles[:count]] + members + [e.name for e in singles[count:]]


def headlines(series: Mapping[str, Series]) -> list[str]:
    """The main scores and losses. If there are none, the first names."""
    names = ranked(each for each in series.values() if not (each.family or _of_a_class(each.name)))
    main = [name for name in names if rank(series[name]) <= Rank.LOSS]
    if main and rank(series[main[0]]) == Rank.LOSS:  # any evaluation says more than that
        others = [series[name] for name in names if rank(series[name]) == Rank.OTHER_EVALUATION]
        main[:0] = [each.name for each in sorted(others, key=is_guessed) if direction(each)][:1]
    return main or (names or list(series))[:2]


def folds_among(names: Collection[str]) -> dict[str, list[str]]:
    """By what they are called without their fold or seed, unless that is a name too."""
    found = defaultdict(list)
    for name in filter(_OF_A_FOLD.match, names):
        found[name.partition("/")[2]].append(name)
    return {name: own for name, own in found.items() if name not in names}


def twins(name: str) -> list[str]:
    """What the same metric may be called on the validation set."""
    renamed = [re.sub(r"(?<![^\W_])train(?![^\W_])", to, name) for to in _VALIDATION]
    return [f"val/{name}", *(each for each in renamed if each != name)]


def matching(known: Collection[str], patterns: Iterable[str]) -> list[str]:
    """In the order in which they are known."""
    found: set[str] = set()
    for each in patterns:
        found.update([each] if each in known else ())
        if each == "*":
            return list(known)
        if not set(each).isdisjoint("*?["):
            found.update(filter(re.compile(fnmatch.translate(each)).match, known))
    return list(found) if len(found) < 2 else [name for name in known if name in found]


def pick(series: Mapping[str, Series], patterns: Iterable[str]) -> list[str]:
    """The names that match, in the order of the patterns."""
    found = (ranked(map(series.__getitem__, matching(series, [each]))) for each in patterns)
    return list(dict.fromkeys(name for names in found for name in names))


def arrange(series: Mapping[str, Series], names: Iterable[str], folds_all: bool = True) -> Arranged:
    """Without `folds_all`, only per-class names make families."""
    names = list(names)
    given = _given_families(series, names) if folds_all else []
    in_given = {name for each in given for name in each.members}
    names = [name for name in names if name not in in_given]
    classes: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        if found := _of_a_class(name):
            classes[found[0]][name] = found[1]
    families = [Family(title, each, True) for title, each in classes.items() if len(each) > 1]
    families.sort(key=lambda family: family.title.split("/")[-1] not in ("AP", "IoU", "PQ"))
    folded = {name for family in families for name in family.members}
    for title_of, least in [(_by_prefix, _MIN_SHARING_A_PREFIX), (_by_number, _MIN_NUMBERED)]:
        groups: dict[str, dict[str, str]] = defaultdict(dict)
        for name in names if folds_all else ():
            if name not in folded and rank(series[name]) > Rank.LOSS and (found := title_of(name)):
                groups[found[0]][name] = found[1]
        new = [Family(title, each, False) for title, each in groups.items() if len(each) >= least]
        families += new
        folded.update(name for family in new for name in family.members)
    return Arranged([name for name in names if name not in folded], families + given)


def _given_families(series: Mapping[str, Series], names: list[str]) -> list[Family]:
    """Those that were put as one, as a vector is."""
    groups = defaultdict(list)
    for name in names:
        groups[series[name].family].append(name)
    families = []
    for title, own in groups.items():
        if title and not _of_a_class(own[0]):
            start, end = title.find("*"), title.rfind("*") + 1 - len(title)
            families.append(Family(title, {n: n[start : end or None] for n in own}, False))
    return families


def _by_prefix(name: str) -> tuple[str, str] | None:
    prefix, _, rest = name.rpartition("/")
    return (f"{prefix}/*", rest) if prefix and not _PHASE.fullmatch(prefix.lower()) else None


def _by_number(name: str) -> tuple[str, str] | None:
    numbers = re.findall(r"\d+", name)
    return (re.sub(r"\d+", "*", name), ".".join(numbers)) if numbers else None
