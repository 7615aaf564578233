"""Films an evaluation, without a screen, as H.264 that browsers play."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import gymnasium as gym
import numpy as np

from dopa_ext.core.drafts import draft_in, write_failure
from dopa_ext.core.errors import ConfigError, RunError
from dopa_ext.core.ownership import begins, claim, is_ours

# It names the track in the index, which FFmpeg moves to the file's start as its last act.
_SIGNATURE = "dopa_ext video"
_OUR_VIDEO = begins(rb".{4}ftyp.*" + _SIGNATURE.encode())
_LEAST_HEIGHT = 400
_PANEL_WIDTH, _MARGIN = 420, 50
_WHITE, _GREY, _BLACK, _BLUE = (255, 255, 255), (190, 190, 190), (30, 30, 30), (31, 119, 180)


def prepare_video(path: Path) -> None:
    """Claims the name, and lets environments that are made later render without a screen."""
    if path.suffix.lower() != ".mp4" or path.is_dir():
        raise ConfigError(f"--video {path} is no MP4 file. Give a name that ends in .mp4.")
    claim(path, _OUR_VIDEO, "--video")
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "egl")


@contextlib.contextmanager
def filming(path: Path, env: gym.Env) -> Iterator["Video"]:
    """The file appears, whole, when the block ends well."""
    with draft_in(path.parent, path.name) as draft:
        with contextlib.closing(Video(draft / path.name, env)) as video:
            yield video
        if not is_ours(draft / path.name, _OUR_VIDEO):
            raise video.failure()
        claim(path, _OUR_VIDEO, "--video")


class Video:
    def __init__(self, draft: Path, env: gym.Env) -> None:
        try:
            import imageio_ffmpeg
        except ImportError:
            raise ConfigError(
                '--video needs FFmpeg. In the clone: pip install ".[video]"'
            ) from None
        self._ffmpeg, self._draft, self._env = imageio_ffmpeg, draft, env
        env.unwrapped.render_mode = "rgb_array"
        self._writer: Any = None
        self._range = np.array([np.inf, -np.inf])  # The panel spans every quantile so far.

    def close(self) -> None:
        if self._writer is not None:
            self._writer.close()

    def failure(self) -> RunError:
        return write_failure(self._draft.parent.parent, "FFmpeg could not finish the video")

    def add(self, image: np.ndarray) -> None:
        if self._writer is None:
            self._writer = self._ffmpeg.write_frames(
                str(self._draft),
                image.shape[1::-1],
                fps=self._env.metadata.get("render_fps") or 15,
                macro_block_size=2,  # The default would stretch Atari's 210 rows.
                output_params=[
                    "-movflags",
                    "+faststart",
                    "-metadata:s",
                    f"handler_name={_SIGNATURE}",
                ],
                ffmpeg_log_level="error",
            )
            self._writer.send(None)
        try:
            self._writer.send(np.ascontiguousarray(image))
        except OSError:
            raise self.failure() from None

    def screen(self) -> np.ndarray:
        image = self._image()
        if image.dtype != np.uint8:
            image = (image.clip(0, 1) * 255).astype(np.uint8)
        if image.ndim == 2 or image.shape[2] == 1:
            image = cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)
        zoom = -(-_LEAST_HEIGHT // len(image))
        image = image[..., :3].repeat(zoom, axis=0).repeat(zoom, axis=1)
        return np.pad(image, [(0, image.shape[0] % 2), (0, image.shape[1] % 2), (0, 0)])

    def with_distribution(
        self, screen: np.ndarray, fractions: np.ndarray, quantiles: np.ndarray, action: int
    ) -> np.ndarray:
        """Draws each action's cumulative distribution beside the screen, the chosen one in blue."""
        panel = np.full((len(screen), _PANEL_WIDTH, 3), _WHITE, np.uint8)
        left, right, top, bottom = _MARGIN, _PANEL_WIDTH - _MARGIN, _MARGIN, len(screen) - _MARGIN
        low = self._range[0] = min(self._range[0], quantiles.min())
        high = self._range[1] = max(self._range[1], quantiles.max(), low + 1e-6)
        xs = left + (np.sort(quantiles) - low) / (high - low) * (right - left)
        ys = bottom - fractions * (bottom - top)
        for index in [*range(len(xs)), action]:
            points = np.stack([xs[index], ys], axis=1).round().astype(np.int32)
            look = (_BLUE, 2) if index == action else (_GREY, 1)
            cv2.polylines(panel, [points], False, *look, cv2.LINE_AA)
        cv2.rectangle(panel, (left, top), (right, bottom), _BLACK)
        texts = {
            (left, top - 15): f"P(return <= x); blue: action {action}",
            (left - 15, bottom + 22): f"{low:.3g}",
            (right - 15, bottom + 22): f"{high:.3g}",
            (left - 18, bottom): "0",
            (left - 18, top + 10): "1",
        }
        for place, text in texts.items():
            cv2.putText(panel, text, place, cv2.FONT_HERSHEY_SIMPLEX, 0.55, _BLACK, 1, cv2.LINE_AA)
        return np.concatenate([screen, panel], axis=1)

    def _image(self) -> np.ndarray:
        try:
            image: Any = self._env.render()
        except gym.error.DependencyNotInstalled:
            raise ConfigError(
                'This video needs pygame. In the clone: pip install ".[video]"'
            ) from None
        except NotImplementedError:
            image = None
        if np.ndim(image) not in (2, 3):
            raise ConfigError(
                "This environment gives no image. For --video, its render() must return an "
                "RGB array where render_mode is 'rgb_array'."
            )
        return np.asarray(image)
