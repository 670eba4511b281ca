"""Gives the site the repository's layout, so that the same links work in both."""

from pathlib import Path

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[1]
PAGES_AND_PICTURES = ("*.md", "docs/**/*.*")
LISTINGS = ("LICENSE", "examples/*.py", "recipes/*.toml")


class Listing(File):
    """A page that shows a source file."""

    def is_documentation_page(self):
        return True

    @property
    def content_string(self):
        path = Path(self.abs_src_path)
        text = path.read_text(encoding="utf-8")
        return f"# {self.src_uri}\n\n````{path.suffix[1:]}\n{text}````\n"


def on_files(files, config):
    def found(kind, patterns, **options):
        paths = sorted(path for pattern in patterns for path in ROOT.glob(pattern))
        place = str(ROOT), config.site_dir, config.use_directory_urls
        return [kind(path.relative_to(ROOT).as_posix(), *place, **options) for path in paths]

    theme = [file for file in files if file.src_dir != config.docs_dir]
    listings = found(Listing, LISTINGS, inclusion=InclusionLevel.NOT_IN_NAV)
    return Files([*theme, *found(File, PAGES_AND_PICTURES), *listings])
