"""Build some pages alone and photograph them: python book/preview.py OUT book/05-tracing.md ..."""

import shutil
import subprocess
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
# name: (width, colour scheme, columns on a sheet)
VIEWS = {
    "desktop-light": (1000, "light", 2),
    "desktop-dark": (1000, "dark", 2),
    "phone-light": (390, "light", 5),
    "phone-dark": (390, "dark", 5),
}
SHEET_HEIGHT = 2000


def build(out: Path, pages: list[str]) -> None:
    toc = out / "_toc.yml"
    chapters = "".join(f"- file: {page}\n" for page in pages[1:])
    toc.write_text(f"format: jb-book\nroot: {pages[0]}\n" + (chapters and f"chapters:\n{chapters}"))
    command = Path(sys.executable).with_name("jupyter-book")
    subprocess.run([command, "build", ".", "-q", "--toc", toc, "--path-output", out], check=True)


def cut_into_sheets(picture: Path, columns: int) -> None:
    whole = Image.open(picture)
    for number, top in enumerate(range(0, whole.height, SHEET_HEIGHT * columns), start=1):
        sheet = Image.new("RGB", (whole.width * columns, SHEET_HEIGHT))
        for column in range(columns):
            sheet.paste(whole, (whole.width * column, -top - SHEET_HEIGHT * column))
        sheet.save(picture.with_stem(f"{picture.stem}-{number}"), compress_level=1)
    picture.unlink()


def photograph(out: Path, pages: list[str]) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        for view, (width, scheme, columns) in VIEWS.items():
            tab = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme)
            for page in pages:
                tab.goto((out / "_build/html" / f"{page}.html").as_uri())
                picture = out / f"{Path(page).name}-{view}.png"
                tab.screenshot(path=picture, full_page=True)
                cut_into_sheets(picture, columns)


if __name__ == "__main__":
    arguments = [argument for argument in sys.argv[1:] if argument != "--pictures"]
    if len(arguments) < 2:
        sys.exit(__doc__)
    folder, names = Path(arguments[0]).resolve(), [a.removesuffix(".md") for a in arguments[1:]]
    folder.mkdir(parents=True, exist_ok=True)
    build(folder, names)
    if "--pictures" in sys.argv:
        photograph(folder, names)
