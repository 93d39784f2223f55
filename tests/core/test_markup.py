import pytest

from instnorm_core.markup import markdown_table, plain


def test_ordinary_sentences_are_left_alone():
    sentence = "Got shape (2, 3): use batched=False, or √(σ² + ε) in my_file.npy."
    assert plain(sentence) == sentence


@pytest.mark.parametrize(
    "word",
    ["![a](b)", "<b>", "www.a.b", "http://a", "a@b.c", ":smile:", "$x$", "_a_", "*a*", "a->b"],
)
def test_markup_becomes_code(word):
    assert plain(f"see\n\n{word}") == f"see ` {word} `"


def test_backticks_cannot_close_the_code():
    assert plain("a``[b](c)") == "``` a``[b](c) ```"


def test_a_bar_stays_inside_its_cell():
    assert markdown_table([{"name": "a|b"}]).splitlines()[-1] == r"| ` a\|b ` |"
