import pytest

from tests.results.outputs import write_output


@pytest.fixture(params=["o[u]t*", "out.parquet"])
def output(request, tmp_path):
    return write_output(tmp_path / request.param)
