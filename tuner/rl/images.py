"""What counts as an image, how frames are shrunk, and the convolutional network for them."""

from __future__ import annotations

import itertools
import math
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from torch import Tensor, nn

from tuner.rl.trees import Array

_MIN_SIDE = 8
_LUMA = torch.tensor([0.299, 0.587, 0.114])  # ITU-R BT.601


def is_image(leaf: Any, has_bounds: bool) -> bool:
    """An array of pixels. The result of a `preprocess` has no declared bounds, so there the shape alone decides."""
    if not isinstance(leaf, gym.spaces.Box) or not 2 <= len(leaf.shape) <= 4:
        return False
    _, height, width = planes_of(leaf.shape)
    has_pixel_range = (leaf.high == 1).all() or (leaf.high == 255).all()
    is_pixels = leaf.dtype == np.uint8 or (has_pixel_range and (len(leaf.shape) > 2 or height == width))
    return min(height, width) >= _MIN_SIDE and bool(is_pixels or not has_bounds)


def has_channels_last(shape: tuple[int, ...]) -> bool:
    """Two equal axes are the height and width, as on a board. Otherwise the channels are the shorter end."""
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    return first == middle if middle in (first, last) and min(first, last) > 4 else last <= first


def planes_of(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Channels, height and width. A leading axis of frames counts toward the channels."""
    height, width = shape[-3:-1] if has_channels_last(shape) else shape[-2:]
    return math.prod(shape) // max(height * width, 1), height, width


def shrunk_space(leaf: Any, size: int | None, grayscale: bool) -> Any:
    shape = shrink(np.zeros(leaf.shape, leaf.dtype), size, grayscale).shape
    dtype = np.uint8 if leaf.dtype == np.uint8 else np.float32
    return leaf if shape == leaf.shape else gym.spaces.Box(leaf.low.min(), leaf.high.max(), shape, dtype)


def shrink(image: Array, size: int | None, grayscale: bool) -> Array:
    """Bilinear with antialiasing, as Pillow does it. The order of the axes stays."""
    is_last = has_channels_last(image.shape)
    pixels = torch.from_numpy(np.array(image, np.uint8 if image.dtype == np.uint8 else np.float32))
    pixels = pixels.movedim(-1, -3) if is_last else pixels
    if size and min(pixels.shape[-2:]) > size:
        planes = pixels[(None,) * (4 - pixels.ndim)]
        small = nn.functional.interpolate(planes, (size, size), mode="bilinear", antialias=True)
        pixels = small.reshape(*pixels.shape[:-2], size, size)
    if grayscale and pixels.ndim > 2 and pixels.shape[-3] == len(_LUMA):
        gray = (pixels * _LUMA[:, None, None]).sum(-3, keepdim=True)
        pixels = gray.round().byte() if pixels.dtype == torch.uint8 else gray
    return (pixels.movedim(-3, -1) if is_last else pixels).numpy()


def as_planes(images: Tensor, shape: tuple[int, ...]) -> Tensor:
    """From (batch, frames, *shape) to (batch, channels, height, width)."""
    images = images.movedim(-1, -3) if has_channels_last(shape) else images
    return images.flatten(1, -3).contiguous(memory_format=torch.channels_last)  # twice as fast on a CPU


def convolutions(channels: int, height: int, width: int) -> nn.Sequential:
    """For large frames, the network of Mnih et al. (2015), "Human-level control through deep reinforcement learning".

    Its first layer would leave nothing of a small image, which is halved twice or more, to under 8 pixels.
    """
    if min(height, width) >= 64:
        layers, features = [nn.Conv2d(channels, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3)], 512
    else:
        depths = [channels, 16, 32, 32][: 3 if min(height, width) < 32 else 4]
        layers, features = [nn.Conv2d(inputs, outputs, 4, 2, 1) for inputs, outputs in itertools.pairwise(depths)], 128
    flat = nn.Sequential(*layers)(torch.zeros(1, channels, height, width)).numel()
    last = nn.Linear(flat, features)
    for layer in (*layers, last):
        nn.init.orthogonal_(layer.weight, math.sqrt(2))
        nn.init.zeros_(layer.bias)
    return nn.Sequential(*[part for layer in layers for part in (layer, nn.ReLU())], nn.Flatten(), last, nn.ReLU())
