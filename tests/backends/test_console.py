import pytest

from tests.support.processes import run_code
from writers import CommonMetricPrinter, EventStorage

pytestmark = pytest.mark.libraries


def test_the_line_is_detectron2s(printed):
    with EventStorage() as storage, CommonMetricPrinter(max_iter=100) as printer:
        for storage.iter, value in enumerate([9, 5, 1]):
            storage.put_scalars(total_loss=value, time=value, data_time=0.5, **{"[metric]x": 2})
            storage.put_scalars(exact_loss=value, lr=0.00125, smoothing_hint=False)
        printer.write()
        assert printed == [
            " eta: 0:08:05  iter: 2  total_loss: 5  exact_loss: 1  [metric]x: 2  time: 5.0000  "
            "last_time: 1.0000  data_time: 0.5000  last_data_time: 0.5000   lr: 0.00125  "
        ]
        assert storage.latest()["eta_seconds"] == (5 * 97, 2)
        storage.iter = 100
        printer.write()
    assert len(printed) == 1


def test_two_writes_in_one_iteration_without_timing(printed):
    with EventStorage(), CommonMetricPrinter(max_iter=9) as printer:
        printer.write()
        printer.write()
    assert printed == [" iter: 0       lr: N/A  "] * 2


def test_it_prints_when_logging_is_not_set_up(tmp_path):
    code = """
        import sys, writers
        with writers.open_run(sys.argv[1], ["console"], period=1) as storage:
            storage.put_scalar("loss", 2)
            storage.step()
    """
    assert "iter: 0  loss: 2" in run_code(code, tmp_path)
