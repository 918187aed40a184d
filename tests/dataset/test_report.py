"""The written pages, in a real browser."""

import re
import shlex

from playwright.sync_api import expect

from browser import PHONE, fits, open_page
from depthrig.dataset.contribution import review
from depthrig.dataset.drive import Drive
from depthrig.dataset.marks import mark_hard
from depthrig.dataset.reader import Dataset
from depthrig.formats.html import tag

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_report_pages_through_frames_and_keeps_names_as_text(data, run, tmp_path):
    pairs = Dataset(data, keep_poor=True)
    mark_hard(data, pairs.names[1], 0.37)
    pairs.paths(2)["depth"].write_bytes(b"damaged")
    run("move", data, "--city", MARKUP)
    next(data.glob("drives/*")).rename(data / "drives" / MARKUP)
    run("report", data)
    with open_page((data / "report.html").as_uri()) as page:
        for title in "Pairs by city", "Depth", "Speed", "Label coverage", "Timing error", "Dropped", "Route":
            assert page.locator("h2", has_text=title).count()
        assert page.get_by_text(MARKUP).count() == 1 and not page.locator("img[src=x]").count()
        assert page.locator("polyline").count() == 1
        shown = page.locator("#frames > div:visible")
        assert shown.locator("img").count() == 4
        page.click("#next")
        expect(shown).to_contain_text(f"{pairs.names[1]}")
        expect(shown).to_contain_text("AbsRel was 0.37")
        assert fits(page)
        page.screenshot(path=tmp_path / "laptop.png", full_page=True)
        page.set_viewport_size(PHONE)
        page.click("#next")
        expect(shown).to_contain_text("damaged")
        assert fits(page)


def test_a_dataset_with_no_pairs_yet(run, tmp_path):
    Drive.create(tmp_path, "d", city="unsorted", geometry="paper", simulated=False, source="live")
    run("report", tmp_path)
    assert "no calibration" in (tmp_path / "report.html").read_text()
    assert "label --rig" in run("check", tmp_path)
    assert len(Dataset(tmp_path)) == 0
    assert "no pair to pack" in run("pack", tmp_path, "--out", tmp_path / "c.tar", status=1)
    assert "no pair to export" in run("export", tmp_path, "--out", tmp_path / "d.bag", status=1)


def test_a_long_review_sheet_links_to_its_neighbours_but_not_to_every_page(tmp_path, monkeypatch):
    monkeypatch.setattr(review, "PAGE_FRAMES", 1)
    sheet = review.ReviewSheet(tmp_path / "a.tar", tmp_path, 200)
    for _ in range(200):
        sheet.add(tag("p"))
    linked = re.findall(r'href="a.review-?(\d*).html"', (tmp_path / "a.review-77.html").read_text())
    assert {"", "76", "78", "200"} <= set(linked) and len(linked) < 20


def test_the_review_sheet_shows_every_frame_and_writes_the_withdrawal(data, run, tmp_path, monkeypatch):
    monkeypatch.setattr(review, "PAGE_FRAMES", 10)
    names = Dataset(data).names
    run("pack", data, "--out", tmp_path / "my #1.tar", "--simulated", "--no-blur")
    with open_page((tmp_path / "my #1.review.html").as_uri(), PHONE) as page:
        assert page.locator("img").count() == 10
        page.locator("img").nth(4).click()
        page.get_by_role("link", name="2").click()
        expect(page.locator("img")).to_have_count(len(names) - 10)
        page.wait_for_load_state()
        page.locator("img").nth(1).click()
        command = shlex.split(page.inner_text("#command"))
        assert fits(page)
    run(*command[1:])
    assert set(names) - set(Dataset(data).names) == {names[4], names[11]}
