import numpy as np
import pytest
from gymnasium import spaces

from rlkit.envs.masks import MaskParser
from rlkit.envs.spaces import describe
from rlkit.errors import SpaceError
from rlkit.spaces.actions import action_encoder_for
from rlkit.spaces.observations import Encoder
from rlkit.spaces.settings import Reading


def test_offsets_apply_both_ways():
    encoder, action_encoder = (
        Encoder(describe(spaces.Discrete(4, start=10))),
        action_encoder_for(describe(spaces.Discrete(3, start=-1))),
    )
    assert encoder([10, 13])["vector"].tolist() == [[1, 0, 0, 0], [0, 0, 0, 1]]
    assert action_encoder.decode(np.array([[0], [2]])).tolist() == [-1, 1]
    assert action_encoder.encode(-1).tolist() == [0]
    with pytest.raises(SpaceError, match="outside"):
        encoder([9])
    with pytest.raises(SpaceError, match="outside"):
        action_encoder.encode(2)


@pytest.mark.parametrize(("high", "dtype"), [(255, np.uint8), (255, np.float32), (1, np.float64)])
@pytest.mark.parametrize(
    ("shape", "layout", "read", "index"),
    [
        ((84, 84), "hw", (1, 84, 84), (1, 2)),
        ((84, 84, 4), "hwc", (4, 84, 84), (1, 2, 3)),
        ((4, 84, 84), "chw", (4, 84, 84), (3, 1, 2)),
        ((7, 7, 3), "hwc", (3, 7, 7), (1, 2, 2)),
        ((2, 20, 30, 3), "hwc", (6, 20, 30), (1, 1, 2, 2)),
    ],
)
def test_image_layouts(shape, layout, read, index, high, dtype):
    encoder, image = Encoder(describe(spaces.Box(0, high, shape, dtype))), np.zeros(shape, dtype)
    image[index] = high
    pixels = encoder([image])["image"][0] * encoder.inputs["image"].scale
    assert pixels.shape == read and f"({layout})" in encoder.notices[0]
    assert pixels[-1, 1, 2] == pixels.sum() == pytest.approx(1)


def test_the_layout_can_be_overridden():
    space = describe(spaces.Box(0, 255, (7, 7, 3), np.uint8))
    assert Encoder(space, Reading(image_layout="chw")).inputs["image"].shape == (7, 7, 3)
    assert Encoder(space, Reading(image_layout="flat")).inputs["vector"].shape == (147,)


@pytest.mark.parametrize("given", [np.array([1.0, 2.0]), np.array([1, 2]), [1, 2], (1.0, 2.0)])
def test_numbers_are_cast(given):
    vector = Encoder(describe(spaces.Box(0, 9, (2,), np.float64)))([given])["vector"]
    assert vector.dtype == np.float32 and vector.tolist() == [[1, 2]]


NESTED = spaces.Dict(
    b=spaces.Dict(y=spaces.Box(0, 9, ()), x=spaces.Tuple([spaces.Discrete(2), spaces.Discrete(100, start=1)])),
    a=spaces.MultiBinary(2),
    c=spaces.Discrete(70),
    mission=spaces.Text(9),
    nothing=spaces.Box(0, 1, (0,)),
)


def test_nested_observations_are_read_by_key():
    encoder = Encoder(describe(NESTED))
    one = {"a": [1, 0], "b": {"x": (1, 100), "y": 7.0}, "c": 3, "mission": "go"}
    other = {"c": 3, "b": {"y": 7.0, "x": [1, 100]}, "a": [1, 0]}
    np.testing.assert_equal(encoder([one, other]), {"vector": [[1, 0, 0, 1, 7]] * 2, "index": [[99, 103]] * 2})
    assert [notice.split(":")[0] for notice in encoder.notices] == ["Left out mission", "Left out nothing"]
    assert encoder.left_out == {("mission",): "Text"}
    with pytest.raises(SpaceError, match=r"observation\['b'\]\['y'\] is missing"):
        encoder([one | {"b": {"x": (1, 1)}}])


def test_keys_select_entries():
    encoder = Encoder(describe(NESTED), Reading(obs_keys=["b/y", "a"]))
    assert encoder([{"a": [0, 1], "b": {"y": 5}}])["vector"].tolist() == [[0, 1, 5]]
    with pytest.raises(SpaceError, match="Did you mean mission"):
        Encoder(describe(NESTED), Reading(obs_keys=["mision"]))
    with pytest.raises(SpaceError, match="nothing that rlkit can encode"):
        Encoder(describe(NESTED), Reading(obs_keys=["mission"]))


def test_encoded_actions_near_0_lie_within_a_single_bound():
    action_encoder = action_encoder_for(
        describe(spaces.Box(np.float32([100, -np.inf, -np.inf]), np.float32([np.inf, -5, np.inf])))
    )
    assert action_encoder.decode(np.float32([[0, 0, 0], [-9, 9, 9]])).tolist() == [[101, -6, 0], [100, -5, 9]]


@pytest.mark.parametrize(
    ("space", "mask", "best"),
    [
        (spaces.Discrete(3), [True, True, False], 1),
        (spaces.Discrete(3), [0, 0, 0], 2),
        (spaces.MultiDiscrete([2, 3]), (np.int8([1, 0]), np.int8([1, 1, 0])), [0, 1]),
        (spaces.MultiDiscrete([2, 3]), [0, 0, 1, 0, 0], [1, 0]),
        (spaces.MultiBinary(3), np.int8([0, 1, 2]), [0, 1, 1]),
    ],
)
def test_masks_as_gymnasium_writes_them(space, mask, best):
    action_encoder = action_encoder_for(describe(space))
    assert (
        action_encoder.decode(action_encoder.best(np.arange(action_encoder.width)[None], action_encoder.masks([mask])))[
            0
        ].tolist()
        == best
    )


IMAGE = spaces.Box(0, 255, (16, 16), np.uint8)


@pytest.mark.parametrize(
    ("space", "value"),
    [(IMAGE, 0.5), (IMAGE, np.nan), (IMAGE, 300), (IMAGE, -1), (spaces.Discrete(4), 2.7), (spaces.Discrete(4), "2")],
)
def test_a_cast_to_whole_numbers_must_keep_the_values(space, value):
    encoder = Encoder(describe(space))
    with pytest.raises(SpaceError, match=f"must be whole numbers.*holds '?{value}"):
        encoder([np.full(space.shape, value)])
    for dtype in (float, np.int32, bool):
        np.testing.assert_equal(encoder([np.ones(space.shape, dtype)]), encoder([np.ones(space.shape, space.dtype)]))


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.MultiBinary(3)])
@pytest.mark.parametrize(
    "mask", [[0, -np.inf, 0], [0, -(10**9), 0], [0, np.inf, 0], [1, np.nan, 0], [1, None, 0], list("101"), [], ((), ())]
)
def test_additive_and_empty_masks_are_refused(space, mask):
    with pytest.raises(SpaceError, match="action mask must"):
        action_encoder_for(describe(space)).masks([mask])


@pytest.mark.parametrize(
    ("space", "masks"),
    [
        (spaces.Discrete(3), [[1, 0, 0.5], [0, 0, 0]]),
        (spaces.MultiDiscrete([2, 2]), [[[1, 0], [0, 0]], [[0, 1], [1, 0]]]),
        (spaces.MultiBinary(2), [[0, 2], [1, 0]]),
        (spaces.MultiBinary(2), [[0, 1, 1, 1], [1, 0, 0, 0]]),
        (spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1), c=spaces.MultiBinary(1)), [[0, 1, 0, 0], [1, 1, 1, 0]]),
    ],
)
def test_an_array_of_masks_is_read_as_its_rows_are(space, masks):
    encoder, array = action_encoder_for(describe(space)), np.array(masks)
    legal = encoder.masks(array)
    assert legal.dtype == bool and legal.tolist() == encoder.masks(list(array)).tolist() and not legal.all()
    assert array.tolist() == masks
    with pytest.raises(SpaceError, match="not a term to add"):
        encoder.masks(array - 1)
    with pytest.raises(SpaceError, match="entries, but has 7"):
        encoder.masks(np.ones((2, 7)))


@pytest.mark.parametrize(
    ("mask", "legal", "is_recognized"),
    [
        ({"a": [0, 1], "b": None, "c": [1, 0]}, [0, 1, 1, 0], True),
        ([0, 1, 1, 0], [0, 1, 1, 0], True),
        (([0, 1], [1, 0]), [0, 1, 1, 0], True),
        ({"a": [0, 1]}, [0, 1, 1, 1], False),
        ({"a": [0, 1], "c": [0]}, [0, 1, 1, 0], False),
        ([0, 2, 1, 0], [0, 1, 1, 0], False),
    ],
)
def test_what_may_be_no_mask_must_have_every_flag(mask, legal, is_recognized):
    parser = MaskParser(describe(spaces.Dict(a=spaces.Discrete(2), b=spaces.Box(0, 1), c=spaces.MultiBinary(1))))
    assert parser.parse(mask).tolist() == legal
    np.testing.assert_equal(parser.recognize(mask), legal if is_recognized else None)
