"""An override of a private name that Tune has dropped would silently never run."""

import inspect

import numpy as np
import pytest
from ray.experimental import internal_kv
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger
from ray.train._internal.storage import StorageContext
from ray.tune import Trainable
from ray.tune.execution.tune_controller import TuneController
from ray.tune.experiment import Trial
from ray.tune.logger import CSVLoggerCallback, JsonLoggerCallback, TBXLoggerCallback
from ray.tune.schedulers import PopulationBasedTraining
from tensorboardX import SummaryWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import masked_crc32c

from combatrl.ray_support.algorithm_internals import DirectMetricsLogger
from combatrl.ray_support.event_writer import EventWriter


@pytest.mark.parametrize(
    ("owner", "names"),
    [
        (TuneController, ["self._validate_result_metrics(", "self.checkpoint("]),
        (TuneController, ["self._schedule_trial_train(", "self._schedule_trial_save("]),
        (TuneController, ["self._process_trial_result(", "flat_result = flatten_dict(result)"]),
        (TuneController, ["self._class_cache.get(", "self._actor_manager = "]),
        (Trial, ["self._restore_checkpoint_result", "def local_path", "def set_ray_actor"]),
        (Trial, ["def update_last_result", "def get_trainable_cls"]),
        (Trainable, ["self._last_result", "_DICT_CHECKPOINT_FILE_NAME", "self._monitor.join()"]),
        (StorageContext, ["self._get_session_path()", "def trial_working_directory"]),
        (SummaryWriter, ["self._get_file_writer().add_summary("]),
        (PopulationBasedTraining, ["self._next_perturbation_sync", "self._trial_state"]),
        (JsonLoggerCallback, ["self._restore_from_remote(", "self._trial_files[trial]"]),
        (
            CSVLoggerCallback,
            ["self._restore_from_remote(", "self._setup_trial(", "_trial_continue"],
        ),
        (TBXLoggerCallback, ["self._summary_writer_cls("]),
        (internal_kv, ["def _internal_kv_put", "def _internal_kv_get", "def _internal_kv_del"]),
    ],
)
def test_tune_still_uses_the_private_name(owner, names):
    source = inspect.getsource(owner)
    assert [name for name in names if name not in source] == []


def test_direct_metrics_logger_compiles_as_rllibs_does():
    results = []
    for logger in (MetricsLogger(root=True), DirectMetricsLogger(root=True)):
        for value in (1, 4):
            for reduction in ("mean", "ema", "max", "sum", "lifetime_sum", "item", "item_series"):
                logger.log_value(("group", reduction), value, reduce=reduction)
            logger.log_value("steps", value, reduce="sum", with_throughput=True)
        logger.log_value("single", 3, reduce="item_series")
        results.append(logger.compile())
    expected, actual = results
    assert min(result.pop("steps_throughput") for result in results) > 0
    assert actual == expected


def test_event_writer_writes_the_records_that_tensorboardx_does(tmp_path):
    summaries = []
    for name, writer_class in {"expected": SummaryWriter, "actual": EventWriter}.items():
        (directory := tmp_path / name).mkdir()
        writer = writer_class(str(directory), purge_step=3)
        writer.add_scalar("mean return", 1.5, global_step=3)
        writer.add_histogram("lengths", np.arange(4), global_step=3)
        writer.flush()
        writer.close()
        events = list(read_events(*directory.iterdir()))
        summaries.append([(event.step, value) for event in events for value in event.summary.value])
    expected, actual = summaries
    assert (len(actual), actual) == (2, expected)


def read_events(path):
    with path.open("rb") as file:
        while header := file.read(8):
            assert int.from_bytes(file.read(4), "little") == masked_crc32c(header)
            payload = file.read(int.from_bytes(header, "little"))
            assert int.from_bytes(file.read(4), "little") == masked_crc32c(payload)
            yield Event.FromString(payload)
