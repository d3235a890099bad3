"""Makes a site of the pages as they lie in the repository. MkDocs calls the `on_` functions."""

import re
from pathlib import Path

import griffe
from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
SITE_FILES = ("*.md", "docs/*.md", "docs/pictures/*.png", "examples/*.md", "examples/*.py")
CODE = re.compile(r"`[^`\n]+`")


def on_config(config):
    """Make a section of each table of pages in the README."""
    config.nav = [{"Home": "README.md"}]
    tables = re.findall(r"^\| (.+) \| \|\n\|---\|---\|\n((?:\|.*\n)+)", read("README.md"), re.MULTILINE)
    for section, rows in tables:
        links = re.findall(r"^\| \[(.+?)\]\((.+?)\)", rows, re.MULTILINE)
        config.nav.append({section: [{title: path} for title, path in links]})


def on_files(files, config):
    """Root the site at the repository and not at docs/, so that the same relative links work in both."""
    for file in [file for file in files if file.src_dir == config.docs_dir]:
        files.remove(file)
    for pattern in SITE_FILES:
        for path in sorted(ROOT.glob(pattern)):
            files.append(File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, config.use_directory_urls))


def on_page_markdown(markdown, **_):
    """Unescape the bars in a table's code. GitHub needs the backslash there, and MkDocs would show it."""
    return CODE.sub(lambda code: code[0].replace(r"\|", "|"), markdown)


def read(name):
    return (ROOT / name).read_text("utf-8")


class PublicDocstrings(griffe.Extension):
    """Prepares the docstrings for api.md."""

    def __init__(self):
        reference = re.sub(r"```.*?```", "", read("docs/reference.md"), flags=re.DOTALL)
        self.public = set(re.findall(r"\w+", " ".join(CODE.findall(reference))))

    def on_class(self, *, cls, **_):
        """Hide what is for thetahat's own layers: members that reference.md lacks, and a result's constructor."""
        if cls.path.startswith("thetahat.sklearn"):
            return
        constructor = set() if cls.path.startswith("thetahat.results") else {"__init__"}
        for name in cls.members.keys() - self.public - constructor:
            cls.del_member(name)

    def on_instance(self, *, obj, **_):
        """Head each example as Griffe needs to show it as code."""
        if obj.docstring:
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")
