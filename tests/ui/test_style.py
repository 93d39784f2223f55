import pytest


def text(test):
    return " ".join(element.value for element in (*test.markdown, *test.caption))


@pytest.mark.parametrize("part", ["mix", "relight", "tiles"])
def test_every_part_credits_its_pictures_and_reports_them(open_page, part):
    test = open_page("style", part=part, photo="rocket")
    assert "100% Vincent van Gogh, The Starry Night" in text(test)
    assert "SpaceX" in text(test)
    assert "data:image/jpeg" in test.session_state.tab.run.shown.html()


def test_no_style_at_all_is_an_even_mix(open_page):
    assert text(open_page("style", **{"starry-night": 0})).count("25% ") == 4


@pytest.mark.parametrize(
    "link",
    [{"scream": "101"}, {"photo": "dog"}, {"photo": "your file"}, {"part": "tiles", "overlap": 5}],
)
def test_a_link_that_cannot_be_followed_says_so(open_page, link):
    test = open_page("style", **link)
    assert len(test.warning) == 1
    assert "Photo: chelsea" in text(test)


def test_a_missing_photo_is_mentioned_once_on_a_page_that_opens_its_layer(open_page):
    test = open_page("groups", layer="stem.norm", photo="your file")
    assert test.warning[0].value.count("No file is loaded") == 1
