"""The examples of docs/cookbook.md and docs/analysis.md."""

import ast
import re
import shlex

import pytest

import profetl
from tests.analysis.running import run
from tests.support.converting import ROOT

OPENING, *RECIPES = (ROOT / "docs/cookbook.md").read_text(encoding="utf-8").split("\n## ")


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


@pytest.fixture(scope="module")
def names(demo):
    defined = {}
    exec("\n".join(blocks(OPENING, "python")).replace('"out/demo"', repr(str(demo))), defined)
    return defined


def value_of(code, names):
    *statements, last = ast.parse(code).body
    exec(compile(ast.Module(statements, []), "cookbook.md", "exec"), names)
    return eval(compile(ast.Expression(last.value), "cookbook.md", "eval"), names)


def test_the_opening(names):
    assert (len(RECIPES), names["bound"], len(names["steps"])) == (10, "compute", 4)
    assert min(names["slow"]["dur_ns"].to_pylist()) > 500_000
    assert "late launch" in set(names["gaps"].cause)


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.partition(".")[0])
def test_sql_pandas_and_polars_agree(recipe, names, demo):
    (sql,), (in_pandas, in_polars) = blocks(recipe, "sql"), blocks(recipe, "python")
    expected = [
        tuple(pytest.approx(value) if isinstance(value, float) else value for value in row.values())
        for row in profetl.open(demo).sql(sql).to_pylist()
    ]
    assert len(expected) > 1 and not any(None in row for row in expected)
    assert list(value_of(in_pandas, dict(names)).itertuples(index=False, name=None)) == expected
    assert value_of(in_polars, dict(names)).rows() == expected


def test_the_commands_of_the_analysis_page(demo):
    (script,) = blocks((ROOT / "docs/analysis.md").read_text(encoding="utf-8"), "sh")
    commands = [shlex.split(line)[1:] for line in script.splitlines()[1:]]
    printed = [run(*(demo if word == "out/demo" else word for word in words)) for words in commands]
    assert "MatMulV3" in printed[2] and "Passed" in printed[4]
