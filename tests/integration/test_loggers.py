"""The loggers, against the real packages. wandb runs offline, with its error reporting off."""

import json
import struct
import sys

import pytest

from mage.config.loading import load_recipe
from mage.core.errors import InputError
from mage.runs.folder import RunFolder
from mage.runs.loggers import EVENTS, WANDB_ID, open_loggers, scalars

TENSORBOARD, WANDB = {"logging.tensorboard": True}, {"logging.wandb_project": "tests"}


def log_updates(path, settings, updates, reward=0.5, leads=True):
    with open_loggers(load_recipe("kuhn", settings), RunFolder(path), leads) as log_row:
        for update in updates:
            log_row({"update": update, "reward": reward, "kl": None, "reward_by_opponent": {"激进": -1.0}})


@pytest.fixture
def wandb(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    module = pytest.importorskip("wandb", reason="needs the wandb extra")
    yield module
    module.teardown()


def wandb_records(path):
    """An offline log is a 7-byte header, then LevelDB records in blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, message = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        _checksum, length, kind = struct.unpack_from("<IHB", data, at)
        message, at = message + data[at + 7 : at + 7 + length], at + 7 + length
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):  # a whole record, or its last part
            yield Record.FromString(message)
            message = b""


def test_a_row_becomes_named_numbers():
    row = {
        "update": 3,
        "kl": None,
        "reward_by_episode": [0.1, 0.2],
        "seconds": {"play": 2},
        "guard": {"scores": {"reward": 0.3}, "falls": [{"best": 1.0}], "action": "warn"},
        "generation": {"fitness": {"aggressive#1": 0.5}},
        "founders": [{"weight": 1.0}],
    }
    assert scalars(row) == {
        "reward_by_episode/1": 0.1,
        "reward_by_episode/2": 0.2,
        "seconds/play": 2,
        "guard/scores/reward": 0.3,
    }


def test_tensorboard_shows_each_update_once_after_a_resume(tmp_path):
    reader = pytest.importorskip(
        "tensorboard.backend.event_processing.plugin_event_accumulator", reason="needs the tensorboard extra"
    )
    log_updates(tmp_path, TENSORBOARD, [1, 2, 3, 4, 5], reward=0.5)
    log_updates(tmp_path, TENSORBOARD, [3, 4], reward=1.0)
    events = reader.EventAccumulator(str(tmp_path / EVENTS)).Reload()
    points = [(event.step, event.tensor_proto.float_val[0]) for event in events.Tensors("reward")]
    assert points == [(1, 0.5), (2, 0.5), (3, 1.0), (4, 1.0)]
    assert sorted(events.Tags()["tensors"]) == ["reward", "reward_by_opponent/激进"]


def test_wandb_resumes_under_one_id_and_loses_no_update(tmp_path, wandb):
    run, records = tmp_path / "run", []
    for updates in ([1, 2, 3], [3, 4]):
        log_updates(run, WANDB, updates)
        [log] = tmp_path.glob("wandb/offline-run-*/*.wandb")
        records += wandb_records(log)
        log.unlink()
    runs = [record.run for record in records if record.HasField("run")]
    assert {(each.run_id, each.project) for each in runs} == {((run / WANDB_ID).read_text(), "tests")}
    assert {item.key: item.value_json for item in runs[0].config.update}["episodes"] == "3"
    rows = [
        {item.key or item.nested_key[0]: json.loads(item.value_json) for item in record.history.item}
        for record in records
        if record.HasField("history")
    ]
    assert [(row["update"], row["reward"]) for row in rows] == [(n, 0.5) for n in (1, 2, 3, 3, 4)]
    assert [path.name for path in run.iterdir()] == [WANDB_ID]


def test_a_bad_wandb_project_is_bad_input(tmp_path, wandb):
    with pytest.raises(InputError, match=r"logging\.wandb_project: .*a/b"):
        log_updates(tmp_path / "run", {"logging.wandb_project": "a/b"}, [1])


@pytest.mark.parametrize(
    ("settings", "module"), [(TENSORBOARD, "tensorboard.compat.proto.event_pb2"), (WANDB, "wandb")]
)
def test_a_missing_extra_is_named_before_anything_is_written(tmp_path, monkeypatch, settings, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install '\.\[{module.partition('.')[0]}\]'"):
        log_updates(tmp_path, settings, [1])
    assert not list(tmp_path.iterdir())


def test_only_the_leading_rank_logs(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    log_updates(tmp_path, TENSORBOARD | WANDB, [1], leads=False)
    assert not list(tmp_path.iterdir())
