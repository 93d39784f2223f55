from contextlib import nullcontext
from weakref import WeakSet

import pytest
import torch

from instnorm_core import InstNormError
from instnorm_core.data.files import Loaded
from instnorm_core.data.settings import Settings, Source
from instnorm_core.norm.layer import Layer
from instnorm_ui import memory
from instnorm_ui.uploads import Upload

MEDIUM = Settings(Source(shape=(1, 1, 100_000)))  # 1.2 MB at its peak.


@pytest.fixture
def slots(monkeypatch):
    monkeypatch.setenv(memory.BUDGET_VARIABLE, "0.003")
    monkeypatch.setattr(memory, "_holders", set())
    monkeypatch.setattr(memory, "_uploads", set())
    return [memory.CaseHolder() for _ in range(4)]


def test_a_case_is_kept_and_its_tensor_outlives_a_new_eps(slots):
    case = slots[0].case(MEDIUM)
    assert slots[0].case(MEDIUM) is case
    other = slots[0].case(Settings(MEDIUM.source, Layer(eps=0.1)))
    assert (other.eps, other.x.data_ptr()) == (0.1, case.x.data_ptr())


def test_the_longest_unused_cases_make_room(slots):
    for slot in slots:
        slot.case(MEDIUM)
    assert [bool(slot.held) for slot in slots] == [False, False, True, True]


def test_a_request_over_the_budget_is_refused_and_costs_nobody_anything(slots):
    case = slots[0].case(MEDIUM)
    with pytest.raises(InstNormError, match=r"0\.012 GB.*budget is 0\.003 GB"):
        slots[0].case(Settings(Source(shape=(1, 1, 1_000_000))))
    assert slots[0].case(MEDIUM) is case


@pytest.mark.parametrize("error", [MemoryError(), torch.OutOfMemoryError()])
def test_running_out_of_memory_is_a_message(open_page, monkeypatch, error):
    def fail(_source):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr(Source, "tensor", fail)
        test = open_page("groups", C=5)
    assert "ran out of memory" in test.error[0].value
    assert "**10 groups**" in test.run().markdown[0].value


def test_a_failed_allocation_in_torch_is_recognized():
    with pytest.raises(RuntimeError) as caught:
        torch.empty(2**60, dtype=torch.uint8)
    assert memory.ran_out(caught.value)
    assert not memory.ran_out(RuntimeError("something else"))


def test_uploads_take_their_share_of_the_budget_until_they_are_gone(slots, monkeypatch):
    monkeypatch.setattr(memory, "_uploads", WeakSet())
    upload = Upload("large.npy", nbytes=2_000_000)
    with pytest.raises(InstNormError, match=r"uploads hold 0\.002 GB\. Remove an upload"):
        slots[0].case(MEDIUM)
    del upload
    assert slots[0].case(MEDIUM).layout.size == 100_000


def test_tabs_that_share_an_upload_do_not_raise_the_budget(slots, monkeypatch):
    monkeypatch.delenv(memory.BUDGET_VARIABLE)
    monkeypatch.setattr(memory, "_free_bytes", lambda: 10**7)
    loaded = Loaded("x", torch.ones(1, 1, 250_000))
    for slot in slots:
        slot.case(Settings(Source(loaded, loaded.tensor.shape)))
    with pytest.raises(InstNormError, match=r"budget is 0\.01 GB"):
        memory.make_room(10**7 + 1, "This")


@pytest.mark.parametrize(("limit", "fits"), [("max\n", True), ("1000000\n", False)])
def test_the_budget_sees_a_container_s_limit(slots, monkeypatch, tmp_path, limit, fits):
    monkeypatch.delenv(memory.BUDGET_VARIABLE)
    (tmp_path / "memory.max").write_text(limit)
    monkeypatch.setattr(memory, "_LIMIT_FILES", [tmp_path / "memory.max", tmp_path / "missing"])
    with nullcontext() if fits else pytest.raises(InstNormError, match="budget is 0 GB"):
        assert slots[0].case(MEDIUM).layout.size == 100_000
