"""The sheets of a workbook that a vendor's program wrote."""

import re
import zipfile
from xml.etree import ElementTree


def sheets(path):
    """Each sheet's rows by its name. A row maps column letters to texts and numbers."""
    with zipfile.ZipFile(path) as book:

        def elements(part, tag):
            return ElementTree.fromstring(book.read(f"xl/{part}.xml")).findall(f".//{{*}}{tag}")

        texts = ["".join(item.itertext()) for item in elements("sharedStrings", "si")]
        return {
            sheet.get("name"): [_row(row, texts) for row in elements(f"worksheets/sheet{number}", "row")]
            for number, sheet in enumerate(elements("workbook", "sheet"), 1)
        }


def _row(row, texts):
    return {
        re.sub(r"\d", "", cell.get("r")): texts[int(value)] if cell.get("t") == "s" else float(value)
        for cell in row
        if (value := cell.findtext("{*}v"))
    }
