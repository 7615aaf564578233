import pytest


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "theirs.gin").write_text(text)
        return [tmp_path / "theirs.gin"]

    return write
