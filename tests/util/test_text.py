import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builder.util.text import decode

ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32")


@settings(derandomize=True, deadline=None)
@given(
    st.text(st.sampled_from('ab =#"\n£é€“ж日🐍')),
    st.sampled_from(ENCODINGS),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_unicode_as_any_editor_saves_it(text, encoding, newline):
    text = f"# {text}"
    assert decode(text.replace("\n", newline).encode(encoding)) == text


@pytest.mark.parametrize("text", ['x="£"', "# café\nsix", "# “quoted” €5", "é"])
def test_windows_1252(text):
    assert decode(text.encode("cp1252")) == text


@pytest.mark.parametrize("data", [b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE])
def test_an_empty_file(data):
    assert decode(data) == ""


@pytest.mark.parametrize("comment", ["привет".encode("cp1251"), "日本語です".encode("shift_jis")])
def test_a_comment_in_another_code_page_spoils_no_other_line(comment):
    assert decode(b"# " + comment + b"\x81\nsix==1.16\n").endswith("\nsix==1.16\n")


@settings(derandomize=True, deadline=None)
@given(st.binary())
def test_any_bytes_give_their_own_text(data):
    assert decode(data) != "None"
