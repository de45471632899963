"""Draws a table as SVG and PDF, one column of a paper wide.

Matplotlib would subset its font again for each file, which takes longer than the rest of a table.
"""

import html
import io
import itertools
import re
import string
import zlib
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import matplotlib
from fontTools import subset, ttLib

from combatrl.reports.charts import COLUMN_WIDTH_INCHES
from combatrl.reports.document import Cell, Table
from combatrl.reports.exports import list_cell_lines, replace_control_characters, split_table

#: All lengths are in points.
_WIDTH, _PADDING, _FONT_SIZE, _DETAIL_FONT_SIZE = COLUMN_WIDTH_INCHES * 72, 2.5, 7.0, 6.0
#: Keeps a page below PDF's limit of 14,400 points.
_MAX_ROWS_PER_PAGE = 200
_FONT_PATH = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")


class _Span(NamedTuple):
    text: str
    size: float
    x: float
    #: Downwards, from the top of the page to the baseline.
    y: float


class _Row(NamedTuple):
    cells: Sequence[Cell]
    column_fractions: Sequence[float]
    is_numeric: Sequence[bool]
    #: The thickness of the rule below the row, or 0.
    rule: float


class _Page(NamedTuple):
    height: float
    spans: list[_Span]
    #: The y and the thickness of each rule.
    rules: list[tuple[float, float]]


def draw_table(table: Table) -> dict[str, bytes]:
    """Return the content of the svg and pdf files."""
    rows = []
    for part in split_table(table):
        # An empty first row carries the top rule.
        rules = [0.8, 0.4, *[0] * (len(table.rows) - 1), 0.8]
        rows += [
            _Row(cells, part.column_fractions, part.is_numeric, rule)
            for cells, rule in zip([[], *part.rows], rules, strict=True)
        ]
    batches = itertools.batched(rows, _MAX_ROWS_PER_PAGE, strict=False)
    pages = list(map(_lay_out_page, batches))
    return {"svg": _encode_svg(pages), "pdf": _encode_pdf(pages)}


def _lay_out_page(rows: Sequence[_Row]) -> _Page:
    top, spans, rules = 0.0, [], []
    for row in rows:
        left, bottom = 0.0, top + _PADDING
        for cell, fraction, is_numeric in zip(*row[:3], strict=False):
            max_width, y = fraction * _WIDTH - 2 * _PADDING, top
            for index, line in enumerate(list_cell_lines(cell)):
                size = _DETAIL_FONT_SIZE if index else _FONT_SIZE
                for text in _wrap_text(replace_control_characters(line), max_width / size):
                    y += 1.25 * size
                    indent = is_numeric * (max_width - size * _measure_text(text))
                    spans.append(_Span(text, size, left + _PADDING + indent, y))
            left, bottom = left + fraction * _WIDTH, max(bottom, y)
        top = bottom + _PADDING
        if row.rule:
            rules.append((top := top + 1.5, row.rule))
    return _Page(top + 1, spans, rules)


def _wrap_text(text: str, max_ems: float) -> Iterator[str]:
    """Break after a space or a separator, and inside a word only if it is wider than a line."""
    line = ""
    for word in re.split(r"(?<=[ /_:=])", text):
        for piece in word if _measure_text(word.rstrip()) > max_ems else [word]:
            if line and _measure_text((line + piece).rstrip()) > max_ems:
                yield line.rstrip()
                line = ""
            line += piece
    yield line


def _measure_text(text: str) -> float:
    """Return the width in ems. A character that the font lacks counts as 1 em."""
    advances = _load_advances()
    return sum(advances.get(character, 1) for character in text)


@cache
def _load_advances() -> dict[str, float]:
    with ttLib.TTFont(_FONT_PATH) as font:
        metrics, em = font["hmtx"].metrics, font["head"].unitsPerEm
        return {chr(code): metrics[name][0] / em for code, name in font.getBestCmap().items()}


def _encode_svg(pages: Sequence[_Page]) -> bytes:
    elements, top = [], 0.0
    for page in pages:
        elements += [
            f'<text x="{x:.1f}" y="{top + y:.1f}" font-size="{size}">{html.escape(text)}</text>'
            for text, size, x, y in page.spans
        ]
        elements += [
            f'<rect y="{top + y:.1f}" width="100%" height="{thickness}"/>'
            for y, thickness in page.rules
        ]
        top += page.height
    root = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH:.1f}pt" height="{top:.1f}pt" '
        f'viewBox="0 0 {_WIDTH:.1f} {top:.1f}" font-family="DejaVu Sans, Verdana, sans-serif">'
        '<rect width="100%" height="100%" fill="white"/>'
    )
    return "\n".join([root, *elements, "</svg>\n"]).encode()


def _encode_pdf(pages: Sequence[_Page]) -> bytes:
    # All tables share one font subset, unless they have other characters.
    used = (span.text for page in pages for span in page.spans)
    characters = "".join(sorted({*string.printable.strip()}.union(*used, " ")))
    codes = {ord(character): f"{code:04x}" for code, character in enumerate(characters, 1)}
    # Objects are numbered from 1: the catalog, the page tree, the font's, and two for each page.
    font_objects = _create_font_objects(characters)
    first_page_id, page_objects = 3 + len(font_objects), list[bytes]()
    for height, spans, rules in pages:
        operators = [
            f"BT /F {size} Tf {x:.1f} {height - y:.1f} Td <{text.translate(codes)}> Tj ET"
            for text, size, x, y in spans
        ]
        operators += [f"0 {height - y:.1f} {_WIDTH:.1f} -{size} re f" for y, size in rules]
        content_id = first_page_id + len(page_objects) + 1
        page = (
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 {_WIDTH:.1f} {height:.1f}]"
            f"/Resources<</Font<</F 3 0 R>>>>/Contents {content_id} 0 R>>"
        )
        page_objects += [page.encode(), _create_stream("\n".join(operators).encode())]
    kids = " ".join(f"{first_page_id + 2 * index} 0 R" for index in range(len(pages)))
    tree = f"<</Type/Pages/Count {len(pages)}/Kids[{kids}]>>".encode()
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", tree, *font_objects, *page_objects]
    content, offsets, count = bytearray(b"%PDF-1.4\n"), b"", len(objects) + 1
    for object_id, body in enumerate(objects, 1):
        offsets += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%b\nendobj\n" % (object_id, body)
    trailer = b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % (count, len(content))
    return b"%bxref\n0 %d\n0000000000 65535 f \n%b%b" % (bytes(content), count, offsets, trailer)


@lru_cache(maxsize=4)
def _create_font_objects(characters: str) -> list[bytes]:
    """Return the PDF objects from id 3 on of a font in which `characters[n]` has the code n + 1."""
    options, file = subset.Options(notdef_outline=True, hinting=False), io.BytesIO()
    options.drop_tables += ["FFTM", "GDEF", "GPOS", "GSUB", "MATH", "kern"]
    with subset.load_font(_FONT_PATH, options, dontLoadGlyphNames=True) as font:
        (subsetter := subset.Subsetter(options)).populate(text=characters)
        subsetter.subset(font)
        font.save(file)
        names = map(font.getBestCmap().get, map(ord, f"\0{characters}"))
        glyph_ids = b"".join((font.getGlyphID(name) if name else 0).to_bytes(2) for name in names)
    widths = " ".join(f"{1000 * _measure_text(character):.0f}" for character in characters)
    to_unicode = "".join(
        f"1 beginbfchar <{code:04x}> <{character.encode('utf-16-be').hex()}> endbfchar\n"
        for code, character in enumerate(characters, 1)
    )
    character_map = (
        "/CIDInit /ProcSet findresource begin 12 dict begin begincmap /CMapName /ToUnicode def\n"
        f"1 begincodespacerange <0000> <ffff> endcodespacerange\n{to_unicode}"
        "endcmap CMapName currentdict /CMap defineresource pop end end"
    )
    name = "/TABLES+DejaVuSans"
    dictionaries = (
        f"<</Type/Font/Subtype/Type0/BaseFont{name}/Encoding/Identity-H/DescendantFonts[4 0 R]"
        "/ToUnicode 8 0 R>>",
        f"<</Type/Font/Subtype/CIDFontType2/BaseFont{name}/W[1[{widths}]]/FontDescriptor 5 0 R"
        "/CIDToGIDMap 7 0 R/CIDSystemInfo<</Registry(Adobe)/Ordering(Identity)/Supplement 0>>>>",
        f"<</Type/FontDescriptor/FontName{name}/Flags 32/FontBBox[-1021 -463 1794 1233]"
        "/ItalicAngle 0/Ascent 929/Descent -236/CapHeight 729/StemV 80/FontFile2 6 0 R>>",
    )
    streams = file.getvalue(), glyph_ids, character_map.encode()
    return [*map(str.encode, dictionaries), *map(_create_stream, streams)]


def _create_stream(content: bytes) -> bytes:
    data = zlib.compress(content)
    return b"<</Length %d/Filter/FlateDecode>>\nstream\n%b\nendstream" % (len(data), data)
