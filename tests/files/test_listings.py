"""Numbers as devices, people and spreadsheets write them."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from refops import Encoding, RefopsError, TensorInfo
from refops.files import listings, reading
from refops.files.numbers import Numbers
from tests.support.tensors import S8, S16, U8

VALUES = [1, -3, 127, -128, 0, 16]


def values(content, encoding=S8, size=6, name=None, **options):
    found = listings.read(content, **options)
    if name or not isinstance(found, Numbers):
        (name,) = [name] if name else [key for key in found if not found[key].is_one_word]
        found = found[name]
    return np.concatenate(found.values(TensorInfo((size,), encoding), 1)).tolist()


@pytest.mark.parametrize(
    "content",
    [
        "1,-3,127,-128,0,16",
        "1; -3; 127;\r\n-128; 0; 16;\r\n",
        "1\r-3\r127\r-128\r0\r16",
        "\n\n1\t-3\t127\n\n-128 0 +16,\n,,,\n",
        "Layer 4, 6 values\n\n1 -3 127 -128 0 16\n------\ndone",
        "2024-01-05 run 3\nc0,c1,c2\n1,-3,127\n-128,0,16",
        "6 values\n1\n-3\n127\n-128\n0\n16\n",
        "samples: 1\nshape: 1, 6\n1,-3,127,-128,0,16",
        "scores\n0: 1\n1: -3\n2: 127\n3: -128\n4: 0\n5: 16",
        "Output:\n1\n-3\n127\n-128\n0\n16",
        "# from the board\n1, -3, 127 # row 0\n// more\n-128, 0, 16",
        '"1","\N{MINUS SIGN}3","127","-128","0","16"',
        "[[   1   -3  127]\n [-128    0   16]]",
        "1.000e+00 -3.0 1.27E2 -128. 0 016",
        "0x01, 0xFD, 0X7f, 0x80, 0, 16",
        "0x1 0xfffffffd 0x7f -0x80 0x0 0x10",
        "#define N 6\nconst int x_len = 6;\n/* y[] = {9}; */ alignas(16) static const int8_t x[2][N / 2]\n"
        "  __attribute__((aligned(4))) = {\n{1, -3, 127L}, // row 0\n{(int8_t)-128, 0u, 16},\n};",
        "unsigned char x[] = {\n  0x01, 0xfd, 0x7f, 0x80, 0x00, 0x10\n};\nunsigned int x_len = 6;",
    ],
)
def test_one_list(content):
    assert values(content) == VALUES


@pytest.mark.parametrize(
    "content",
    [
        "01\nfd\n7F\n80\n0\n10\n",
        "// layer 4\n@0000\n01 fd /* two */ 7f\n@3 8_0 00 10 // end",
        "Output of the board\r\n\r\n@100 0x01,0xfffffffd,7f,ff80,0,10,",
    ],
)
def test_readmemh(content):
    assert values(content, hexadecimal=True) == VALUES


@pytest.mark.parametrize(
    "lines",
    [
        "conv2: 1, -3, 127, -128, 0, 16",
        "conv2:1,-3,127,-128,0,16,",
        "conv2 = [1, -3, 127, -128, 0, 16]",
        "conv2 (1x6):\n1 -3 127\n\n-128 0 16",
        "conv2[6]: 1, -3, 127,\n   -128, 0, 16",
        "conv2: 1, -3, 127\nconv2: -128, 0, 16",
        "conv2: 1, -3, 127, -128, 0, 16, ...",
        "\x1b[0;32mI (312) main: conv2: 1, -3, 127, -128, 0, 16\x1b[0m",
        "[00:00:01.250,000] <inf> app: conv2: 1, -3, 127, -128, 0, 16",
        "12:00:01.250 -> conv2: 1, -3, 127,\r\n12:00:01.251 -> -128, 0, 16",
        "[INFO] conv2: 1 -3 127 -128 0 16",
    ],
)
def test_a_serial_log(lines):
    log = f"\0\ufffdboot v1.2\nheap: 5120\nIdentity:0: 5, 6\n{lines}\nconv2: 12 ms\nMax of conv2: 127\nbye"
    assert values(log, name="conv2") == VALUES
    assert values(log, name="Identity:0") == [5, 6]


@pytest.mark.parametrize(
    ("content", "encoding", "wanted"),
    [
        ("0xff 0x80", U8, [255, 128]),
        ("0xffff 0x8000 0x80", S16, [-1, -32768, 128]),
        ("0xf 0xf8 0x7", Encoding("qsymm_s4", 1.0), [-1, -8, 7]),
        ("9007199254740993, -1.0", "int64", [9007199254740993, -1]),
        ("1 0", "bool", [True, False]),
        ("0x3f000000, 0xc0000000", "float32", [0.5, -2]),
        ("inf\n-inf\n1e-1", "float16", [np.inf, -np.inf, np.float16(0.1)]),
        ("0,5;-1,25\n2;1,0E+01", "float32", [0.5, -1.25, 2, 10]),
        ("0,5\n-1,25\n2", "float32", [0.5, -1.25, 2]),
        ('"0,5","-1,25"', "float32", [0.5, -1.25]),
        ("0,5\n1,25", "float32", [0, 5, 1, 25]),
        ("const uint8_t x[] = {0xfe, 0xff, 0x01, 0x02};", S16, [-2, 513]),
    ],
)
def test_other_types(content, encoding, wanted):
    assert values(content, encoding, len(wanted)) == wanted


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("title\n1, 2, 3\n4, 5x, 6", {}, "line 3 is '5x'"),
        ("conv2: 1, 2, O, 4", {}, "line 1 is 'O'"),
        ("1\n2\nN/A\n4", {}, "line 3 is 'N/A'"),
        ("ff 80 7f\n10 11 12", {}, "hexadecimal takes 0x"),
        ("[1 2 3 ... 7 8 9]", {}, "leaving out its middle"),
        ("1, 0.5", {}, "--real"),
        ("conv2: 1, 2, 3, 4 heap: 512", {}, "line 1 is 'heap:'"),
        ("1, 2\n(23), 4", {}, "line 2 is \\(23\\), expected a minus sign"),
        ("1\n#N/A\n3", {}, "line 2 is '#N/A'"),
        ("x: 1, 2\nchatter\nx: 3, 4, 5y", {}, "line 3 is '5y'"),
        ("1, 200", {}, "200, expected -128 to 127"),
        ("1, " + "9" * 5000, {}, "line 1"),
        ("1,2\n3,,4", {}, "line 2 has an empty cell"),
        ("i,x\n0,7\n1,7\n2,7\n3,7", {}, "counts the rows"),
        ("0,5\n1,5", {"encoding": "float32"}, "decimal marks or separators"),
        ("0x00 0x3f", {"encoding": "float32"}, "single bytes"),
        ("nothing here", {}, "without numbers"),
        ("01020304", {"hexadecimal": True}, "0x1020304, expected one int8"),
        ("01\nxx", {"hexadecimal": True}, "line 2 is 'xx'"),
        ("01 @5 02", {"hexadecimal": True}, "@5, expected @1"),
        (":0100000001FE", {"hexadecimal": True}, "Intel HEX"),
        ("1 2 3\n", {"raw_size": 6}, "text or raw binary"),
    ],
)
def test_what_is_unclear_is_refused(content, options, message):
    with pytest.raises(RefopsError, match=message):
        values(content, **options)


@pytest.mark.parametrize("name", ["x.csv", "x"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(tmp_path, name, encoding):
    (tmp_path / name).write_text("Größe\r\n1,-3,127,-128,0,16\r\n", encoding)
    assert reading.read(tmp_path / name).values(TensorInfo((6,), S8), 1)[0].tolist() == VALUES


@given(
    st.lists(st.integers(-128, 127), min_size=2, max_size=30),
    st.lists(st.sampled_from([",", ", ", ";", " ", "\t", "\n", ",\r\n", "\n\n"]), min_size=30, max_size=30),
    st.sampled_from(["{}", "{:4}", "{:+}", "{:.1f}", "{:#x}"]),
    st.sampled_from(["{}", "A title\n{}\n", "x:\n{}\nbye"]),
)
def test_any_layout(numbers, separators, word, frame):
    content = frame.format("".join(word.format(n) + after for n, after in zip(numbers, separators, strict=False)))
    assert values(content, size=len(numbers)) == numbers


@given(st.text(alphabet="019afx.,;:=-[]{}@/*# \n", max_size=40), st.booleans(), st.sampled_from([S8, "float32"]))
def test_any_text_is_read_or_refused(content, hexadecimal, encoding):
    try:
        found = listings.read(content, hexadecimal=hexadecimal)
        for numbers in [found] if isinstance(found, Numbers) else found.values():
            info = TensorInfo((3,), encoding)
            assert {row.dtype for row in numbers.values(info, 1)} == {info.dtype}
    except RefopsError as error:
        assert str(error)


def test_a_long_list_keeps_its_values_and_line_numbers():
    numbers = np.random.default_rng(0).integers(-128, 128, 400_000).tolist()
    content = "\n".join(map(str, numbers))
    assert values(content, size=len(numbers)) == numbers
    with pytest.raises(RefopsError, match="line 400001 is '1x'"):
        values(content + "\n1x")
