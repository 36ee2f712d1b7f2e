"""The manual's links lead somewhere, and the tutorial works as it is written."""

import pathlib
import re
import shlex

from helpers import run_command

ROOT = pathlib.Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def links(page):
    return re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page in PAGES:
        for file, anchor in links(page):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []


def test_the_readme_links_to_every_page():
    assert {ROOT / file for file, _ in links(PAGES[0])} >= set(PAGES[1:])


def test_every_command_of_the_tutorial_does_what_it_says(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"(?ms)^```(\w*)\n(.*?)^```", (ROOT / "docs/tutorial.md").read_text())
    assert {language for language, _ in blocks} == {"sh"}
    commands = [shlex.split(line) for _, block in blocks for line in block.splitlines()]
    answer = "The nearest document is number 17\n"
    printed = [
        "^$",
        "\ncompiled ",
        "\ncache hit ",
        "cluster_0: .*Fuses",
        "matches ONNX Runtime",
        f"^{answer}$",
        f"^{answer}.*Compiling.*Speed-up +Difference.*model.onnx.*compared agree",
        f"^{answer}$",
        "model.onnx",
        "x86-64-v3",
        rf"^{answer}.*\n +41 +[\d.]+ \w+ +0 +- +[1-9]\d* +clusterjit +model.onnx\n$",
    ]
    for command, pattern in zip(commands, printed, strict=True):
        process = run_command(*command, cwd=tmp_path)
        output = process.stdout + process.stderr
        assert re.search(pattern, output, re.DOTALL), f"{command} printed:\n{output}"
