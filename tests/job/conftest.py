import functools

import pytest


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(tiny_model):
    """The arguments of a job from the folder `in`. Later options replace earlier ones."""

    def build(*options, source="in"):
        fixed = ["-o", "out", "--precision", "fp32", "--part-rows", 4]
        model = [] if "--model" in options else ["--model", tiny_model()]
        return ["annotate", source, *fixed, *model, *options]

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
