import numpy as np
import pyarrow as pa

from profetl.dataset.process_tables import ProcessTables


def add(cards, devices, names):
    columns = {"name": pa.array(list(names)), "value": np.arange(len(names)), "layer": "HBM"}
    cards.append_by_device("counters", np.array(devices, np.int64), columns)


def names(cards):
    return {card.device: "".join(card.read("counters")["name"].to_pylist()) for card in cards.devices}


def test_each_row_goes_to_its_device_and_one_with_none_to_the_lowest(tmp_path):
    cards = ProcessTables(tmp_path)
    add(cards, [5, -1, 2, 5], "abcd")
    add(cards, [-1, 5], "ef")
    assert names(cards) == {2: "bce", 5: "adf"}
    assert cards.device(5).read("counters")["value"].to_pylist() == [0, 3, 1]


def test_rows_that_come_before_any_device_is_named_leave_no_card_of_their_own(tmp_path):
    cards = ProcessTables(tmp_path)
    add(cards, [], "")
    assert names(cards) == {}
    add(cards, [-1], "a")
    assert names(cards) == {None: "a"}
    add(cards, [4, 3], "bc")
    cards.attach_host_rows()
    assert names(cards) == {3: "ac", 4: "b"}
