"""The Python side of KDTR: the bytes it writes, and the files it refuses."""

import numpy as np
import pytest

from refs import kdtr

# Version 1 as docs/kdtr.md shows it. These bytes must always be readable.
GOLDEN = bytes.fromhex(
    "4b445452 01000000 01000000 00000000 48000000 00000000 03006964 73000501"
    "02000000 00000000 00000000 00000000 00000000 00000000 00000000 00000000 01000000 feffffff"
)


def test_the_golden_file_is_written_and_read():
    assert kdtr.dumps({"ids": np.array([1, -2], np.int32)}) == GOLDEN
    assert kdtr.loads(GOLDEN)["ids"].tolist() == [1, -2]


def test_every_type_and_odd_shapes_come_back():
    arrays = {f"type {dtype}": np.arange(48, dtype=np.uint8).view(dtype).reshape(2, -1).T for dtype in kdtr.DTYPES}
    arrays |= {"scalar": np.array(2.5), "空": np.zeros((3, 0), np.float32)}
    loaded = kdtr.loads(kdtr.dumps(arrays))
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        assert (loaded[name].dtype, loaded[name].shape) == (array.dtype, array.shape)
        assert loaded[name].tobytes() == array.tobytes()


def test_a_file_cut_at_any_length_is_refused():
    whole = kdtr.dumps({"a": np.ones(16, np.float32), "b": np.ones(3, np.uint8)})
    for length in range(len(whole)):
        with pytest.raises(kdtr.FormatError, match="cut short"):
            kdtr.loads(whole[:length])


def test_damage_to_any_byte_outside_names_and_data_is_refused():
    for offset in [*range(26), *range(29, 64)]:
        damaged = bytearray(GOLDEN)
        damaged[offset] ^= 0x80
        with pytest.raises(kdtr.FormatError):
            kdtr.loads(bytes(damaged))


def test_a_read_error_names_the_file(tmp_path):
    (tmp_path / "long.kdtr").write_bytes(GOLDEN + b"\0")
    with pytest.raises(kdtr.FormatError, match=r"long\.kdtr: has bytes after"):
        kdtr.read(tmp_path / "long.kdtr")


@pytest.mark.parametrize(
    ("name", "array", "cause"),
    [
        ("", np.ones(1), "a name has"),
        ("a\0b", np.ones(1), "no NUL"),
        ("big-endian", np.ones(1, ">f4"), "no type"),
        ("deep", np.ones((1,) * 9), "9 dimensions"),
    ],
)
def test_what_the_format_cannot_hold_is_not_written(name, array, cause):
    with pytest.raises(ValueError, match=cause):
        kdtr.dumps({name: array})
