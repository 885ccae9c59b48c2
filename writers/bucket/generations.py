"""Moving the run at a URL to ``previous/``. The record's files only get other names."""

from writers.bucket import contents, turns
from writers.bucket.contents import OF_A_RUN
from writers.bucket.pieces import Draft
from writers.bucket.plain import Unsettled
from writers.bucket.replica import Replica
from writers.notices import logger


def replace_the_run(replica: Replica, why: str) -> None:
    """The folder's run is sent whole, and what the URL has is kept beside it."""
    standing, is_same_log = replica.standing, replica.standing.log == replica.pieces.id
    unsent = dict.fromkeys([] if replica.is_home else contents.earlier_runs(replica.folder), 0)
    earlier = unsent | (standing.earlier if is_same_log else {})
    has_files = any(name == contents.own_name(name) for name in replica.pieces.files())
    if has_files or (not replica.pieces.facts.get("moving") and replica.logs.find((), OF_A_RUN)):
        number = _move_aside(replica, None)
        logger.warning(f"{replica.url} {why}, which is now in {replica.url}/previous/{number}.")
    replica.forget()
    standing.earlier, standing.is_ahead = earlier, True
    replica.mark_the_earlier_runs()
    replica.note_the_level()


def follow_the_moves(replica: Replica) -> None:
    """Each run that has been moved aside in the folder is in the bucket too."""
    for name in replica.unknown_earlier_runs():
        source = [replica.me, name, (replica.folder / "previous" / name).stat().st_ino]
        if replica.pieces.facts.get("moved") != source:  # or else only the answer was lost
            _move_aside(replica, source)
        for files in (replica.logs, replica.saved):
            with files.locked():
                for key in [key for key in files.sent if key == contents.own_name(key)]:
                    files.sent[f"previous/{replica.generation}/{key}"] = files.sent[key]
                    if files is replica.logs:  # a saved file that stays is no part of the new run
                        del files.sent[key]
        replica.standing.earlier[name], replica.standing.adopted = replica.generation, []
        replica.note_the_level()


def _move_aside(replica: Replica, source: object) -> int:
    """The plain files follow, and the fact ``moving`` stands until they have."""
    draft, facts = Draft(replica.pieces, replica.me), replica.pieces.facts
    number = replica.last_earlier_run() + 1
    draft.entries = {
        f"previous/{number}/{name}" if name == contents.own_name(name) else name: entry
        for name, entry in replica.pieces.files().items()
    }
    for name in replica.standing.adopted:
        draft.write(f"previous/{number}/{name}", 0, (), is_plain=True)
    draft.facts = {"generation": number, "moving": facts.get("moving") or number, "moved": source}
    draft.facts["owner"] = turns.my_turn(replica.me, draft.number, False)
    if not replica.pieces.add(draft, is_whole=True):
        raise Unsettled("another process has added a piece")
    return number
