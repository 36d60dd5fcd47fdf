"""Turns an environment's observations into flat arrays, which batches and replay store, and those into tensors."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor

from tuner.errors import InputError, TunerError, brief, dotted
from tuner.rl import images
from tuner.rl.nested import leaves, nested, value_at, with_leaves
from tuner.rl.pickling import Copier
from tuner.rl.trees import Array

_SHAPED = gym.spaces.Box | gym.spaces.MultiBinary
_ONE_HOT = gym.spaces.Discrete | gym.spaces.MultiDiscrete


class Observations:
    """The steps from an observation to a network's input: `preprocess`, shrinking images, and stacking frames.

    `source` is the space after the first, `frame_leaves` are its parts after the second, and `space` is the last.
    A flat row holds its frames one after another, the oldest first.
    """

    def __init__(
        self,
        env_space: Any,
        preprocess: Callable[[Any], Any] | None,
        source: Any,
        *,
        frame_stack: int = 1,
        image_size: int | None = None,
        grayscale: bool = False,
        finds_images: bool = True,
    ) -> None:
        self.env_space, self.source, self.frame_stack = env_space, source, frame_stack
        self._new_preprocess = None if preprocess is None else Copier(preprocess)
        self._shrinking = image_size, grayscale
        self._source_leaves = leaves(source)
        for path, leaf in self._source_leaves:
            if not _is_flattenable(leaf):
                raise InputError(
                    f"its observations{f' at {dotted(path)}' if path else ''}, {brief(leaf)}, have no fixed size. "
                    "Give preprocess, to make them an array or a dict of arrays.",
                    ("config", "env"),
                )
        self.is_image = [finds_images and images.is_image(leaf, not preprocess) for _, leaf in self._source_leaves]
        self.frame_leaves = [
            images.shrunk_space(leaf, image_size, grayscale) if is_image else leaf
            for (_, leaf), is_image in zip(self._source_leaves, self.is_image, strict=True)
        ]
        self._shrinks = [new is not old for new, (_, old) in zip(self.frame_leaves, self._source_leaves, strict=True)]
        self.sizes = [gym.spaces.flatdim(leaf) for leaf in self.frame_leaves]
        self.size = frame_stack * sum(self.sizes)
        # Images stay bytes, which keeps batches small.
        self.dtype = np.uint8 if all(leaf.dtype == np.uint8 for leaf in self.frame_leaves) else np.float32

    @property
    def space(self) -> Any:
        """Stacked frames have a leading axis, as with Gymnasium's `FrameStackObservation`."""
        frames = [
            copy.deepcopy(leaf) if isinstance(leaf, _SHAPED | _ONE_HOT) else gym.spaces.flatten_space(leaf)
            for leaf in self.frame_leaves
        ]
        if self.frame_stack > 1:
            frames = [gym.vector.utils.batch_space(leaf, self.frame_stack) for leaf in frames]
        return with_leaves(self.source, frames)

    @property
    def may_have_state(self) -> bool:
        return self.frame_stack > 1 or self._new_preprocess is not None

    def new_encoder(self) -> Callable[[Any], Array]:
        """For the observations of one episode, in order. It gives new arrays, whatever the environment reuses."""
        preprocess = self._new_preprocess() if self._new_preprocess else None
        if self.frame_stack == 1:
            return lambda observation: self._flat_frame(observation, preprocess)
        frames: deque[Array] = deque(maxlen=self.frame_stack)

        def encode(observation: Any) -> Array:
            frame = self._flat_frame(observation, preprocess)
            frames.extend([frame] * (1 if frames else self.frame_stack))
            return np.concatenate(frames)

        return encode

    def columns(self, rows: Tensor) -> Sequence[Tensor]:
        """Each leaf's part of flat rows, as (batch, frames, size)."""
        return rows.reshape(rows.shape[0], self.frame_stack, sum(self.sizes)).split(self.sizes, -1)

    def unflatten(self, rows: Tensor) -> Any:
        """A batch of members of `space`: int64 for `Discrete` and `MultiDiscrete`, and otherwise float32."""
        batches = []
        for leaf, column in zip(self.frame_leaves, self.columns(rows), strict=True):
            if isinstance(leaf, _ONE_HOT):
                indices = [part.argmax(-1) for part in column.split(_class_counts(leaf), -1)]
                column = torch.stack(indices, -1) + torch.tensor(np.ravel(leaf.start).tolist(), device=rows.device)
            shape = leaf.shape if isinstance(leaf, _SHAPED | _ONE_HOT) else column.shape[2:]
            batches.append(column.reshape(rows.shape[0], *[self.frame_stack] * (self.frame_stack > 1), *shape))
        return nested(self.source, batches)

    def flatten(self, batches: Sequence[Tensor]) -> Tensor:
        """The inverse of `unflatten`, from a tensor for each leaf."""
        columns = []
        for leaf, batch in zip(self.frame_leaves, batches, strict=True):
            column = batch.reshape(batch.shape[0], self.frame_stack, -1)
            if isinstance(leaf, _ONE_HOT):
                counts = _class_counts(leaf)
                elements = np.repeat(np.arange(len(counts)), counts)
                values = np.concatenate([np.arange(count) for count in counts]) + np.ravel(leaf.start)[elements]
                column = column[..., torch.from_numpy(elements)] == torch.from_numpy(values)
            columns.append(column.float())
        return torch.cat(columns, -1).flatten(1)

    def _flat_frame(self, observation: Any, preprocess: Callable[[Any], Any] | None) -> Array:
        try:
            value = preprocess(observation) if preprocess else observation
        except Exception as error:
            raise TunerError(f"preprocess raised {error!r}") from error
        parts = []
        for (path, leaf), is_image, shrinks in zip(self._source_leaves, self.is_image, self._shrinks, strict=True):
            part = value_at(value, path)
            part = (
                _numbers(part, leaf, is_image) if isinstance(leaf, gym.spaces.Box) else gym.spaces.flatten(leaf, part)
            )
            parts.append(images.shrink(part, *self._shrinking) if shrinks else part)
        return np.concatenate(parts, None, dtype=self.dtype, casting="unsafe")


def _numbers(value: Any, box: Any, is_image: bool) -> Array:
    """Many environments stray from the shape and dtype that they declare. That is refused only if it would mislead."""
    array = np.asarray(value, None if box.dtype == np.uint8 else np.float32)
    if array.shape != box.shape:
        is_turned = is_image and array.squeeze().ndim > 1 and array.squeeze().shape != box.low.squeeze().shape
        if is_turned or array.size != box.low.size:
            raise ValueError(f"an observation has the shape {array.shape}, and its space {box.shape}")
        array = array.reshape(box.shape)
    if box.dtype == np.uint8 != array.dtype:
        lowest, highest = array.min(), array.max()
        if not 0 <= lowest <= highest < 256 or 0 < highest < 1 or (highest == 1 and (array % 1).any()):
            raise ValueError(f"an observation runs from {lowest:g} to {highest:g}, but its space holds bytes")
        array = array.astype(np.uint8)
    return array


def space_after(preprocess: Callable[[Any], Any], observation: Any) -> Any:
    """The space of a `preprocess`'s results, judged by one of them."""
    try:
        fresh = Copier(preprocess)()
    except Exception as error:
        raise InputError(
            f"cannot be pickled ({error}), and checkpoints hold it. Make open files and locks inside it.",
            ("config", "preprocess"),
        ) from error
    try:
        return _space_of(fresh(observation))
    except Exception as error:
        raise InputError(
            f"failed on the environment's first observation ({error!r}). It gets one observation, and must give an "
            "array or a dict of arrays.",
            ("config", "preprocess"),
        ) from error


def _space_of(value: Any) -> Any:
    if isinstance(value, Mapping):
        return gym.spaces.Dict([(key, _space_of(item)) for key, item in value.items()])
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"it gave {brief(value)}")
    if array.dtype == np.uint8:
        return gym.spaces.Box(0, 255, array.shape, np.uint8)
    return gym.spaces.Box(-np.inf, np.inf, array.shape, np.float32)


def _class_counts(leaf: Any) -> list[int]:
    return np.ravel(leaf.n if isinstance(leaf, gym.spaces.Discrete) else leaf.nvec).tolist()


def _is_flattenable(leaf: Any) -> bool:
    try:
        return bool(leaf.is_np_flattenable)
    except NotImplementedError:  # a space of the user's own
        return False
