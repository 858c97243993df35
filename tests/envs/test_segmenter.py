"""The segmenter gets the simulator's views back after they are painted, blurred, lit and made noisy."""

import numpy as np
import pytest

from distrl.envs.segmenter import BLACK, GREEN, OTHER, WHITE, ColourSegmenter

CARPETS = [(48, 112, 56), (30, 96, 62), (66, 104, 44)]
OTHER_COLOURS = [(170, 40, 44), (40, 64, 170), (92, 92, 96), (150, 108, 60)]
ACROSS, DOWN = np.linspace(-1, 1, 640)[None, :, None], np.linspace(-1, 1, 480)[:, None, None]
LIGHTS = {
    "plain": 1.0,
    "dim": 0.3,
    "glaring": 1.5,
    "warm": np.array([1.15, 1.0, 0.75]),
    "cold": np.array([0.8, 1.0, 1.2]),
    "dim and warm": np.array([0.46, 0.4, 0.31]),
    "window at one side": 0.9 + 0.22 * ACROSS,
    "dark corners": 1 - 0.15 * (ACROSS**2 + DOWN**2),
}


def photograph(classes, light, variation):
    palette = np.empty((4, 3), np.float32)
    palette[[WHITE, BLACK]] = (205, 205, 200), (22, 22, 25)
    palette[GREEN], palette[OTHER] = CARPETS[variation % 3], OTHER_COLOURS[variation % 4]
    frame = palette[classes].repeat(8, axis=0).repeat(8, axis=1)
    blurred = (frame + np.roll(frame, 2, axis=0) + np.roll(frame, -2, axis=1)) / 3
    noise = 4 * np.random.default_rng(variation).standard_normal(frame.shape, np.float32)
    return (blurred * light + noise).clip(0, 255).astype(np.uint8)


@pytest.mark.parametrize("light", LIGHTS)
def test_every_class_is_recovered_under_changing_light(make, light):
    views = make("Navigation", 12).reset(seed=0)[0]["image"]
    segment = ColourSegmenter()
    found = np.stack([segment(photograph(view, LIGHTS[light], n)) for n, view in enumerate(views)])
    assert found.dtype == np.uint8
    for kind in (GREEN, WHITE, BLACK, OTHER):
        assert (found[views == kind] == kind).mean() > 0.95


@pytest.mark.parametrize("light", ["plain", "dim", "warm"])
def test_a_robot_that_hides_all_the_carpet_is_still_seen(light):
    view = np.full((60, 80), WHITE)
    view[15:35], view[52:58] = OTHER, BLACK
    np.testing.assert_array_equal(ColourSegmenter()(photograph(view, LIGHTS[light], 0)), view)


def test_frame_size_and_number_type_do_not_matter(make):
    view = make("Navigation").reset(seed=0)[0]["image"][0]
    frame = photograph(view, 1.0, 0)
    for variant in (frame / 255, frame[::2, ::2], frame.repeat(2, axis=1)):
        assert (ColourSegmenter()(variant) == view).mean() > 0.99


def test_a_covered_lens_gives_black():
    assert (ColourSegmenter()(np.zeros((480, 640, 3), np.uint8)) == BLACK).all()


@pytest.mark.parametrize("shape", [(480, 640), (3, 480, 640), (480, 640, 4), (30, 40, 3)])
def test_other_layouts_are_refused(shape):
    with pytest.raises(ValueError, match="RGB"):
        ColourSegmenter()(np.zeros(shape, np.uint8))
