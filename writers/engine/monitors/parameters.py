"""`EventStorage.watch` under a trainer."""

from writers.engine.hooks.base import HookBase, is_complete
from writers.events.storage import buffer_of
from writers.events.watch import ModelWatch


class Parameters(HookBase):
    """Watches the trainer's model. A period of 0 is never."""

    def __init__(self, norm_period: int, histogram_period: int) -> None:
        self._periods = norm_period, histogram_period
        self._watch: ModelWatch | None = None

    def before_train(self) -> None:
        model = getattr(self.trainer, "model", None)
        self._watch = ModelWatch(buffer_of(self.trainer.storage), "", model, *self._periods)

    def after_step(self) -> None:
        assert self._watch
        self._watch.put_the_step(True, True)

    def after_train(self) -> None:
        if self._watch:
            self._watch.close(has_failed=not is_complete(self.trainer))
