import pytest

from profetl.formats.encoding import decode


@pytest.mark.parametrize("name", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gbk"])
@pytest.mark.parametrize(
    "text",
    [
        "算子 add",
        "inputs: 性能\n",
        "name,矩陣乘法運算\n",
        "// 每个核处理的数据量（字节）：\n",
        "a,b\n" * 9000 + "矩阵乘",
    ],
    ids=["short", "yaml", "traditional", "punctuation", "late"],
)
def test_text_comes_back_from_each_encoding(text, name):
    assert decode(text.encode(name)) == text


@pytest.mark.parametrize(
    "data",
    [
        b"caf\xe9s \xff",
        b"caf\xe9s ",
        "算子 ".encode() * 50 + b"Mat\xe9ul",
        "a,矩阵乘".encode()[:-1],
        bytes(300) + b"a,b",
    ],
    ids=["two bytes", "one byte", "beside Chinese", "cut in a character", "zeroed start"],
)
def test_damaged_utf8_is_taken_for_nothing_else(data):
    assert decode(data) == data.decode(errors="replace")
