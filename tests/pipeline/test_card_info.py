from typing import Literal, get_args, get_origin

import msgspec

from profetl import schema
from profetl.dataset.card_info import CardInfo

FROM_PARTS = {"card", "name", "host_card", "source", "end_ns"}
FROM_ALIGNMENT = {"offset_ns", "align_method", "align_anchors", "align_error_ns", "drift_ppm"}
TYPES = {"text": {str}, "int": {int}, "instant": {int}, "float": {float}, "json": {dict, str}}


def test_it_has_the_columns_of_cards_that_reading_fills():
    def types(annotation):
        kinds = {get_origin(option) or option for option in get_args(annotation)} - {type(None)}
        return {str if kind is Literal else kind for kind in kinds}

    columns = [column for column in schema.table("cards").columns if column.name not in FROM_PARTS | FROM_ALIGNMENT]
    fields = {field.name: types(field.type) for field in msgspec.structs.fields(CardInfo)}
    assert fields == {column.name: TYPES[column.type] for column in columns}


def test_the_first_known_value_wins_and_zero_is_known():
    merged = CardInfo(rank=0).filled_from(CardInfo(rank=1, host="a"), CardInfo(host="b", pid=7))
    assert merged.known() == {"rank": 0, "host": "a", "pid": 7}
