"""The review page in Chromium, through a whole round."""

import shutil

import pytest

from fsl_jax import FewShotClassifier
from tests.support import write_class_folders

pytestmark = pytest.mark.browser
NEW_CLASS = '=yak, "</script><img src=x onerror=alert(1)>'


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.faults = []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("dialog", lambda dialog: page.faults.append(dialog))
        page.on("request", lambda sent: sent.url.startswith(("file:", "data:", "blob:")) or page.faults.append(sent))
        yield page
        assert not page.faults


def test_a_round_of_corrections_improves_the_classifier(saved, page, cli, tmp_path):
    pool = write_class_folders(tmp_path / "pool", ["fox", "owl", "wolf", "yak"], 4, first=10)
    review = "predict", "--classifier", saved, pool, "--review", tmp_path / "review.html"
    assert cli(*review).count(",wolf,") == 8
    page.goto((tmp_path / "review.html").as_uri())

    page.select_option("#group", label="wolf (8)")
    for box in page.locator(".tile[title*='/yak/'] input").all():
        box.click()
    page.fill("#name", NEW_CLASS), page.keyboard.press("Enter")
    page.select_option("#group", label="owl (4)")
    page.locator(".tile:visible").first.click()
    assert page.inner_text("#answer").startswith("owl") and page.locator("#nearest img").count() == 3
    for key in "a1z":  # Accept one, call the next a fox, and take that back.
        page.keyboard.press(key)
    page.reload()
    page.select_option("#group", index=0)
    assert (page.locator(".tile.changed").count(), page.locator(".tile.accepted").count()) == (4, 1)
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "corrections.csv")

    cli("fit", "--classifier", saved, "--support", tmp_path / "corrections.csv", "--output", saved)
    later = write_class_folders(tmp_path / "later", 4, 1, first=40)
    assert FewShotClassifier.load(saved).predict(later).tolist() == ["fox", "owl", "wolf", NEW_CLASS]
    cli(*review), page.reload()
    assert f"{NEW_CLASS} (4)" in page.locator("main h2").all_inner_texts() and not page.locator(".changed").count()
