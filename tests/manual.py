"""Reads commands out of the manual, so that the tests run what it shows."""


def commands_in(page):
    """The indented lines of a Markdown file, with those that end in a backslash joined to the next."""
    lines = page.read_text().replace("\\\n", "").splitlines()
    return [line.strip() for line in lines if line.startswith("    ") and line.strip()]
