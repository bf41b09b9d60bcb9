"""Driving the review page in a browser."""

from pathlib import Path


def downloaded(page, button="#export"):
    with page.expect_download() as download:
        page.click(button)
    download.value.save_as(path := Path("downloads", download.value.suggested_filename))
    return path


def press(page, keys):
    for key in keys:
        page.keyboard.press(key)


def paths(page):
    return page.locator("article .path").all_inner_texts()


def decided(page):
    choices = page.locator("article .choice").all_inner_texts()
    return {
        path: words
        for path, words in zip(paths(page), choices, strict=True)
        if not words.startswith("advice")
    }
