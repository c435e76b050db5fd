"""Reading a report's page."""

import re
import xml.etree.ElementTree as ET
from base64 import b64decode
from html import unescape


def drawings_of(page):
    """Each plot's SVG, by its description."""
    found = re.findall(r'data:image/svg\+xml;base64,([^"]+)" alt="([^"]*)', page)
    return {unescape(description): ET.fromstring(b64decode(each)) for each, description in found}


def plots_of(page):
    """The text in each plot."""
    return [{text.strip() for text in each.itertext()} for each in drawings_of(page).values()]


def text_in(page, name):
    """The text of the element with this id."""
    return _text(_inside(page, name))


def cells_in(page, name):
    """The text of each cell of the table with this id, without its headings."""
    rows = re.findall("<tr.*?</tr>", _inside(page, name), re.DOTALL)[1:]
    return [
        [_text(cell) for cell in re.findall("<td.*?</td>", row.replace("<small", " <small"), re.DOTALL)] for row in rows
    ]


def words_of(page):
    """The page without the marks at which a long name may wrap."""
    return page.replace("<wbr>", "")


def _inside(page, name):
    return re.search(rf'<(\w+) [^>]*id="{name}"[^>]*>(.*?)</\1>', page, re.DOTALL)[2]


def _text(source):
    return unescape(re.sub("<[^>]*>", "", source)).strip()
