import re
from dataclasses import fields
from pathlib import Path

import pytest

from batchner.errors import UsageError
from batchner.options import Options


@pytest.mark.parametrize(("number", "name"), [(0, "cuda:0"), (1, "cuda:1"), (-1, "cpu")])
def test_a_numbered_device_is_refused_with_its_name(number, name):
    with pytest.raises(UsageError, match=f'device="{name}"'):
        Options(device=number)


@pytest.mark.parametrize("name", [field.name for field in fields(Options)])
@pytest.mark.parametrize("value", [object(), [object()], 2.5, b"a", re.compile("a")])
def test_a_value_of_the_wrong_type_is_refused_by_name(name, value):
    with pytest.raises(UsageError, match=f"--{name.replace('_', '-')} "):
        Options(**{name: value})


@pytest.mark.parametrize("name", ["clean", "words", "names"])
def test_a_string_is_no_flag(name):
    with pytest.raises(UsageError, match="True or False"):
        Options(**{name: "false"})


def test_paths_and_any_collection_will_do():
    given = Options(Path("m"), draft=Path("d"), terms=[Path("t")], types={"PER", "LOC"})
    assert given == Options("m", draft="d", terms=("t",), types=("LOC", "PER"))
