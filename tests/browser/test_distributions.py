from playwright.sync_api import expect

from tests.browser.driver import go_to, panel, point_in

_WATCH = """panel => new Promise(done => {
    const plot = panel.firstChild, seen = [];
    plot.on('plotly_react', () => {
        if (!panel.playing) return done(seen);
        seen.push([plot.data[0].x[0], String(plot._fullLayout.xaxis.range)]);
    });
    panel.querySelector(':scope > button').click();
})"""


def test_play_glides_on_one_axis_without_the_server(visit):
    page = visit("/distributions?affine=true")
    sent = []
    page.on("websocket", lambda socket: socket.on("framesent", sent.append))
    page.reload()
    chart = panel(page, "Each group, affine")
    expect(chart).to_have_attribute("data-draws", "1")
    before = len(sent)
    places, axes = map(set, zip(*chart.evaluate(_WATCH), strict=True))
    assert len(places) > 4
    assert len(axes) == 1
    assert len(sent) == before


def test_leaving_the_page_stops_play(visit):
    page = visit("/distributions")
    page.get_by_role("button", name="Play").click()
    panel(page, "Each group, raw").wait_for()
    go_to(page, "Groups")
    go_to(page, "Distributions")
    assert not panel(page, "Each group, affine").evaluate("panel => panel.playing")


def test_outliers_can_be_read_before_and_after(visit):
    page = visit("/distributions?data=outliers")
    for title, extremes in {
        "Each group, before": ["-75.4", "63.4"],
        "Each group, affine": ["-3.87", "3.86"],
        "All values, before": ["down to -75.4", "up to 63.4"],
    }.items():
        for extreme in extremes:
            expect(panel(page, title).get_by_text(extreme).first).to_be_visible()


def test_a_constant_group_has_no_variance_and_the_nearly_constant_one_is_named(visit):
    page = visit("/distributions?data=constant+channels&H=32&W=32")
    expect(page.get_by_text("n=0, c=1 has σ² = 1.33e-6")).to_be_visible()
    page.mouse.move(*point_in(panel(page, "How ε"), 1.33e-8, 0))
    expect(page.locator(".hovertext")).to_contain_text("c=0: σ² = 0 gives 0")
