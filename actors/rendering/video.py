"""One episode as a video: a GIF for TensorBoard, or an MP4 file."""

import io
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from planfleet.common.arrays import Arrays
from planfleet.common.errors import FAULTS
from planfleet.common.reports import log
from planfleet.common.specs import ObsSpec, TaskSpec

SIZE = 256
"""The longer side of a picture that is rendered for a video alone."""
Encoder = Callable[[Sequence[Image.Image], float], bytes]
"""Takes the frames, and the seconds for each."""

_DEFAULT_SECONDS = 0.05
_SLOW_SECONDS = 0.1
_MAX_FRAMES = 1000
_MAX_GIF_FRAMES = 200
_LEAST_GIF_SECONDS = 0.04
"""Browsers slow a GIF down whose frames are much shorter."""


class VideoRecorder:
    """Collects an episode's frames. A long one is thinned out evenly, so memory is bounded."""

    def __init__(self, spec: TaskSpec) -> None:
        self._spec = spec
        self._frames: list[Image.Image] = []
        self._steps, self._stride, self._renders = 0, 1, spec.draws_itself or not spec.images

    def add(self, obs: Arrays, render: Callable[[], np.ndarray]) -> None:
        """The first environment's picture, or else its images side by side."""
        if self._steps % self._stride == 0:
            images = self._rendered(render) or [
                _as_rgb(part, image)
                for name, part in self._spec.images.items()
                for image in (obs[name][0] if self._spec.team else obs[name][:1])
            ]
            frame = _side_by_side(images)
            frame.thumbnail((SIZE * len(images), SIZE))
            self._frames.append(frame)
        self._steps += 1
        if len(self._frames) > _MAX_FRAMES:
            self._frames, self._stride = self._frames[::2], 2 * self._stride

    def _rendered(self, render: Callable[[], np.ndarray]) -> list[Image.Image]:
        try:
            return [Image.fromarray(render())] if self._renders else []
        except FAULTS as error:
            if not self._spec.images:
                raise
            log.warning("Videos show the observation, since render() failed: %s", error)
            self._renders, self._frames = False, []
            return []

    def encode(self, encoder: Encoder) -> bytes:
        return encoder(self._frames, self._stride * (self._spec.step_seconds or _DEFAULT_SECONDS))


def comparison(spec: TaskSpec, versions: Sequence[Arrays]) -> bytes:
    """A GIF of several versions of the same images [steps, ...], side by side."""
    columns = [(part, own[name]) for name, part in spec.images.items() for own in versions]
    frames = [
        _side_by_side([_as_rgb(part, images[step]) for part, images in columns])
        for step in range(len(columns[0][1]))
    ]
    return gif(frames, max(spec.step_seconds or 0, _SLOW_SECONDS))


def gif(frames: Sequence[Image.Image], seconds: float) -> bytes:
    stride = int(np.ceil(max(_LEAST_GIF_SECONDS / seconds, len(frames) / _MAX_GIF_FRAMES) - 1e-9))
    first, *rest = (frame.quantize(method=Image.Quantize.FASTOCTREE) for frame in frames[::stride])
    file, duration = io.BytesIO(), min(round(1000 * seconds * stride), 1000)
    first.save(file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0)
    return file.getvalue()


def mp4(frames: Sequence[Image.Image], seconds: float) -> bytes:
    """Small pictures are enlarged without smoothing, to sides that H.264 takes."""
    import imageio.v3

    zoom = max(SIZE // frames[0].height, 1)
    width, height = (16 * -(-zoom * side // 16) for side in frames[0].size)
    arrays = [np.asarray(f.resize((width, height), Image.Resampling.NEAREST)) for f in frames]
    return imageio.v3.imwrite("<bytes>", arrays, extension=".mp4", plugin="FFMPEG", fps=1 / seconds)


def _as_rgb(part: ObsSpec, array: np.ndarray) -> Image.Image:
    """Of other than 3 channels it shows the last three, or else the last."""
    planes = (np.moveaxis(array, -1, -3) if part.channels_last else array).reshape(-1, *part.sides)
    count = array.shape[-1] if part.channels_last else len(planes)
    planes = planes[-count:][:3] if count == 4 else planes[[-3, -2, -1] if count >= 3 else [-1] * 3]
    shares = (np.moveaxis(planes, 0, -1) - part.low[0]) / (part.high[0] - part.low[0])
    return Image.fromarray((255 * shares.clip(0, 1)).round().astype(np.uint8))


def _side_by_side(images: Sequence[Image.Image]) -> Image.Image:
    sheet, left = Image.new("RGB", (sum(i.width for i in images), max(i.height for i in images))), 0
    for image in images:
        sheet.paste(image, (left, 0))
        left += image.width
    return sheet
