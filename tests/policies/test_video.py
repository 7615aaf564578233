import imageio_ffmpeg
import numpy as np
import pytest

from dopa_ext import ConfigError
from dopa_ext.policies.evaluation import evaluate
from tests.support import snapshot, tiny, train

pytestmark = pytest.mark.usefixtures("without_xla")


def frames(path):
    reader = imageio_ffmpeg.read_frames(str(path))
    about = next(reader)
    return about, [
        np.frombuffer(data, np.uint8).reshape(*about["size"][::-1], 3) for data in reader
    ]


@pytest.mark.parametrize(
    ("factory", "size"),
    [
        ("gym", (600, 400)),
        ("minatar", (400, 400)),
        pytest.param("atari", (320, 420), marks=pytest.mark.slow),
    ],
)
def test_a_video_has_a_frame_for_each_step(factory, size, tmp_path):
    task = [*tiny("quantile", f"create_{factory}_environment"), "Runner.max_steps_per_episode = 3"]
    train(tmp_path / "run", *task, "Runner.training_steps = 3", "MLP.hidden_sizes = []")
    before, path = snapshot(tmp_path / "run"), tmp_path / "-a film.mp4"
    result = evaluate(tmp_path / "run", "latest", 2, 0, (), str(path))
    about, pictures = frames(path)
    assert (about["codec"], about["pix_fmt"][:7], about["size"]) == ("h264", "yuv420p", size)
    assert len(pictures) == sum(result["lengths"])
    assert pictures[0].std() > 10
    assert result == evaluate(tmp_path / "run", "latest", 2, 0)

    evaluate(tmp_path / "run", "latest", 1, 0, (), str(path), show_distribution=True)
    panel = frames(path)[1][0][60:-60, size[0] :].astype(int)
    assert (panel[..., 2] - panel[..., 0] > 50).sum() > 100  # The blue curve.
    assert snapshot(tmp_path / "run") == before


@pytest.mark.parametrize(
    ("name", "distribution", "words"),
    [("a.mp4", False, "no image"), ("a.mp4", True, "no distribution"), ("a.gif", False, "MP4")],
)
def test_what_cannot_be_filmed_is_refused(name, distribution, words, tmp_path):
    train(tmp_path / "run", *tiny(), "Runner.training_steps = 8")
    with pytest.raises(ConfigError, match=words):
        evaluate(tmp_path / "run", "latest", 1, 0, (), str(tmp_path / name), distribution)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
