import numpy as np
import pytest

from skerry.engine.errors import SkerryError
from skerry.islands.semantic.lineage import (
    GSC,
    GSM,
    IMPORTED,
    RECORD_DTYPE,
    SemanticSnapshot,
    create_initial_records,
    load_records,
    select_ancestors,
)


def test_record_layout_matches_stored_checkpoints():
    expected = [(np.dtype("<i8" if index < 6 else "<f8"), 8 * index) for index in range(10)]
    assert list(RECORD_DTYPE.fields.values()) == expected


def test_select_ancestors_reindexes_parents_and_mates():
    records = create_initial_records(6, 3, seed=0)
    records["operator"][3:], records["parent"][3:], records["mate"][5] = [GSM, GSM, GSC], [1, 0, 3], 2
    ancestors, heads = select_ancestors(records, np.array([5, 2]))
    assert ancestors["first_seed"].tolist() == records["first_seed"][[1, 2, 3, 5]].tolist()
    assert ancestors[["parent", "mate"]].tolist() == [(-1, -1), (-1, -1), (0, -1), (2, 1)]
    assert heads.tolist() == [3, 1]


@pytest.mark.parametrize(
    ("field", "value", "slot", "message"),
    [
        ("operator", 9, 0, "operator 9"),
        ("parent", 1, 0, "parent index 1"),
        ("mate", -2, 0, "mate index -2"),
        ("second_seed", 8, 0, "tree depth 4"),
        ("operator", IMPORTED, 0, "imported individual index"),
        ("generation", 0, 3, "member record index 3"),
    ],
)
def test_load_records_rejects_out_of_range_values(field, value, slot, message):
    records = create_initial_records(3, 3, seed=0)
    records[field][1] = value
    with pytest.raises(SkerryError, match=message):
        load_records(SemanticSnapshot(0, records.tobytes(), (slot,), ()), max_depth=3)
