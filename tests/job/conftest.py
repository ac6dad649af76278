import functools

import pytest

RULES = ["--model", "none", "--pattern", "LOC=Lyon"]


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(request):
    """The arguments of a job from the folder `in`. Later options replace earlier ones.

    It has a tiny model, or in a module that sets `WITH_MODEL = False` a pattern, which is quicker.
    """

    def build(*options, source="in"):
        finders = []
        if "--model" not in options:
            with_model = getattr(request.module, "WITH_MODEL", True)
            finders = ["--model", request.getfixturevalue("tiny_model")()] if with_model else RULES
        fixed = ["-o", "out", "--precision", "fp32", "--part-rows", 4]
        return ["annotate", source, *fixed, *finders, *options]

    return build


@pytest.fixture
def annotate(cli, command):
    def run(*options, code=0, source="in"):
        result = cli(*command("--json", *options, source=source))
        assert result.code == code, result.stderr
        return result

    return run


@pytest.fixture(params=["out", "out.parquet"])
def out(request):
    return request.param


@pytest.fixture
def annotate_to(annotate, out):
    return functools.partial(annotate, "-o", out)
