"""The robot's spool and the learner's journal."""

import os
import random
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from robot_rig import SPACES, constant_policy

from distrl.core import codec
from distrl.robot.batch import Batch
from distrl.robot.protocol import Refusal
from distrl.robot.spool import Spool
from distrl.runtime.robots.journal import START, Journal, read_journal
from distrl.runtime.robots.segment import Record


def pair_of_steps(index):
    return Batch(1, index, {}, {"reward": np.zeros(2)}, [])


def unsent(spool):
    return [codec.decode(frame)["index"] for frame in iter(spool.next_unsent, None)]


def test_a_spool_keeps_what_is_not_acknowledged(tmp_path):
    with closing(Spool(tmp_path, 1e6)) as spool:
        for index in (0, 2, 4):
            spool.add(pair_of_steps(index))
        assert unsent(spool) == [0, 2, 4]
        assert not spool.acknowledge(1, 4)
        assert spool.acknowledge(1, 2)
        spool.rewind()
        assert unsent(spool) == [2, 4]
        with pytest.raises(BlockingIOError):
            Spool(tmp_path, 1e6)
    with closing(Spool(tmp_path, 1e6)) as spool:
        spool.add(pair_of_steps(6))
        assert (spool.steps, unsent(spool)) == (6, [2, 4, 6])


def test_a_full_spool_is_reported_once_and_counted(tmp_path, caplog):
    with closing(Spool(tmp_path, 2 * 4096)) as spool:
        for index in range(0, 10, 2):
            spool.add(pair_of_steps(index))
        assert (spool.dropped_steps, caplog.text.count("is full")) == (6, 1)
        assert unsent(spool) == [0, 2]
        spool.acknowledge(1, 2)
        spool.add(pair_of_steps(10))
        assert unsent(spool) == [10]


def test_a_torn_file_costs_only_its_own_steps(tmp_path, caplog):
    with closing(Spool(tmp_path, 1e6)) as spool:
        for index in (0, 2, 4):
            spool.add(pair_of_steps(index))
        torn = sorted(tmp_path.iterdir())[1]
        torn.write_bytes(torn.read_bytes()[:-3])
        assert (unsent(spool), spool.dropped_steps) == ([0, 4], 2)
        assert "2 steps are lost" in caplog.text


def test_corrupt_bit_in_a_spool_file_or_its_name_costs_only_that_batch(tmp_path):
    with closing(Spool(tmp_path, 1e6)) as spool:
        spool.add(pair_of_steps(0))
        spool.add(pair_of_steps(2))
    path = min(tmp_path.iterdir())
    original = path.read_bytes()
    for bit in range(8 * len(original)):
        corrupt = bytearray(original)
        corrupt[bit // 8] ^= 1 << bit % 8
        path.write_bytes(corrupt)
        with closing(Spool(tmp_path, 1e6)) as spool:
            assert (unsent(spool), spool.dropped_steps) == ([2], 2)
    path.with_name(path.name.replace("-2.", "-3.")).write_bytes(original)
    with closing(Spool(tmp_path, 1e6)) as spool:
        assert unsent(spool) == [2]


def open_journal(run, warnings=None):
    journal = Journal(run, (warnings if warnings is not None else []).append)
    journal.spaces = SPACES
    return closing(journal)


def record(index, session=1):
    return Record(session, index, 2, "arm", bytes([index]) * 50)


def indices(run):
    return [record.index for record in read_journal(run)]


def test_the_journal_takes_each_batch_once_across_restarts(tmp_path):
    with open_journal(tmp_path) as journal:
        for index in (0, 2, 0, 2):
            journal.append(record(index))
        middle = journal.end
    with open_journal(tmp_path) as journal:
        for index, session in ((2, 1), (8, 1), (0, 2)):
            journal.append(record(index, session))
        with pytest.raises(Refusal, match="overlaps"):
            journal.append(record(9))
        assert (journal.steps, journal.missing_steps) == ({"arm": 8}, 4)
        assert [found.index for found, _ in journal.read(START, middle)] == [0, 2]
        assert [found.index for found, _ in journal.read(middle, journal.end)] == [8, 0]


def test_a_kill_at_any_byte_is_made_good_by_sending_again(tmp_path):
    for cut in range(0, 250, 9):
        run = tmp_path / str(cut)
        with open_journal(run) as journal:
            for index in (0, 2, 4):
                journal.append(record(index))
        (file,) = run.rglob("*.steps")
        file.write_bytes(file.read_bytes()[: file.stat().st_size - cut])
        with open_journal(run) as journal:
            for index in (0, 2, 4, 6):
                journal.append(record(index))
        assert indices(run) == [0, 2, 4, 6]


def test_a_damaged_byte_costs_one_record_and_is_reported(tmp_path):
    with open_journal(tmp_path) as journal:
        for index in range(0, 20, 2):
            journal.append(record(index))
    (file,) = tmp_path.rglob("*.steps")
    sound, rng = file.read_bytes(), random.Random(0)
    for _ in range(50):
        damaged, warnings = bytearray(sound), []
        damaged[-rng.randrange(1, 10 * len(record(0).to_bytes()))] ^= 1 << rng.randrange(8)
        file.write_bytes(damaged)
        with open_journal(tmp_path, warnings):
            assert (len(indices(tmp_path)), len(warnings)) == (9, 1)


def fill_journal(run, session=1):
    """Write a segment of 10 records, which is 20 steps, and return its path."""
    with open_journal(run) as journal:
        for index in range(0, 20, 2):
            journal.append(record(index, session))
    return max(run.glob("robots/journal/*.steps"))


def test_corrupt_header_loses_no_step(tmp_path):
    path = fill_journal(tmp_path / "run")
    constant_policy().save(tmp_path / "run/latest.msgpack")
    original = path.read_bytes()
    for offset in [*range(4), *range(4, len(original) - 10 * len(record(0).to_bytes()), 7)]:
        corrupt, warnings = bytearray(original), []
        corrupt[offset] ^= 1 << offset % 8
        path.write_bytes(corrupt)
        journal = Journal(tmp_path / "run", warnings.append)
        assert (journal.steps.total(), journal.spaces) == (20, SPACES)
        assert [warning.startswith("the header of") for warning in warnings] == [True]
    with open_journal(tmp_path / "seeded") as seeded:
        assert seeded.seed_spaces(tmp_path / "run") == SPACES
        assert len(list(seeded.seed(tmp_path / "run"))) == 10


@pytest.mark.parametrize(
    ("kept_records", "expected"), [(4, "12 of the 20 steps"), (None, "20 of the 20 steps")]
)
def test_truncated_or_deleted_segment_is_reported_in_steps(tmp_path, caplog, kept_records, expected):
    fill_journal(tmp_path)
    path = fill_journal(tmp_path, session=2)
    if kept_records:
        os.truncate(path, path.stat().st_size - (10 - kept_records) * len(record(0).to_bytes()))
    else:
        path.unlink()
    warnings = []
    with open_journal(tmp_path, warnings) as journal:
        assert journal.end == (3, 0)
    assert len(indices(tmp_path)) == 10 + (kept_records or 0)
    assert expected in warnings[0] and expected in caplog.text


def test_steps_that_arrive_before_the_checkpoint_is_read_come_after_its_position(tmp_path):
    position = (1, fill_journal(tmp_path).stat().st_size)
    shutil.rmtree(tmp_path / "robots")
    with open_journal(tmp_path, warnings := []) as journal:
        journal.append(record(0, session=2))
        journal.advance_past(position)
        journal.append(record(2, session=2))
        assert [found.index for found, _ in journal.read(position, journal.end)] == [0, 2]
    assert "000001.steps is missing" in warnings[0]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_segment_lost_during_a_run_does_not_swallow_later_steps(tmp_path, damage):
    with open_journal(tmp_path, warnings := []) as journal:
        journal.append(record(0))
        position = journal.end
        damage(next(tmp_path.rglob("*.steps")))
        journal.append(record(2))
        assert [found.index for found, _ in journal.read(position, journal.end)] == [2]
    assert "during the run" in warnings[0]


def test_reward_vector_length_survives_a_restart(tmp_path):
    with open_journal(tmp_path) as journal:
        journal.append(
            Record(1, 0, 2, "arm", Batch(1, 0, {}, {"reward_vector": np.zeros((2, 3))}, []).encode())
        )
    with open_journal(tmp_path) as journal, pytest.raises(Refusal, match="should have 3 entries"):
        journal.check_rewards(Batch(2, 0, {}, {"reward_vector": np.zeros((2, 4))}, []))
