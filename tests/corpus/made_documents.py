"""Small PDF, Word and mail files, made from their texts."""

import io
import zipfile
from email.message import EmailMessage

SCAN = "q 612 0 0 792 0 0 cm BI /W 1 /H 1 /CS /G /BPC 8 /F /AHx ID 80> EI Q"
LOGO = SCAN.replace("612 0 0 792", "40 0 0 40")
_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def lines(text):
    """What a PDF page needs to show this."""
    shown = " ".join(f"({line}) '" for line in text.split("\n"))
    return f"BT /F 9 Tf 11 TL 40 760 Td {shown} ET"


def pdf(*pages, trailer="", annotation="", comment="", attached="", filters=""):
    """`annotation` is drawn on the first page, as the value of a form's field is."""

    def stream(content, more=""):
        return f"<< /Length {len(content)} {more} >>\nstream\n{content}\nendstream"

    font = "<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>"
    shared = f"/Resources << /Font << /F {font} >> >>"
    kids = " ".join(f"{4 + 2 * n} 0 R" for n in range(len(pages)))
    files = attached and f"(a) << /Type /Filespec /F ({attached}) >>"
    objects = [
        f"<< /Type /Catalog /Pages 2 0 R /Names << /EmbeddedFiles << /Names [{files}] >> >> >>",
        f"<< /Type /Pages /Count {len(pages)} /Kids [{kids}] /MediaBox [0 0 612 792] >>",
        stream(annotation, f"/Subtype /Form /BBox [0 0 612 792] {shared}"),
    ]
    field = "/Annots [<< /Subtype /Widget /Rect [0 0 612 700] /AP << /N 3 0 R >> >>]"
    if comment:
        field = f"/Annots [<< /Subtype /Text /Rect [0 0 9 9] /Contents ({comment}) >>]"
    for n, page in enumerate(pages):
        own = f"/Contents {5 + 2 * n} 0 R {field if (annotation or comment) and not n else ''}"
        objects += [f"<< /Type /Page /Parent 2 0 R {shared} {own} >>", stream(page, filters)]
    body, places = "%PDF-1.4\n", ""
    for number, each in enumerate(objects, 1):
        places += f"{len(body):010} 00000 n \n"
        body += f"{number} 0 obj\n{each}\nendobj\n"
    size = len(objects) + 1
    end = f"trailer\n<< /Size {size} /Root 1 0 R {trailer} >>\nstartxref\n{len(body)}\n%%EOF\n"
    return f"{body}xref\n0 {size}\n0000000000 65535 f \n{places}{end}".encode("cp1252")


def paragraph(*runs):
    return "<w:p>" + "".join(f"<w:r><w:t>{run}</w:t></w:r>" for run in runs) + "</w:p>"


def docx(prolog="", **parts):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, xml in parts.items():
            archive.writestr(f"word/{name}.xml", f'{prolog}<w:x xmlns:w="{_WORD}">{xml}</w:x>')
    return packed.getvalue()


def message(text, attachments=(), **headers):
    made = EmailMessage()
    for name, value in ({"From": "ann@example.org"} | headers).items():
        made[name] = value
    made.set_content(text)
    for name, data in dict(attachments).items():
        made.add_attachment(data, "application", "octet-stream", filename=name)
    return made


def mailbox(messages):
    envelope = b"From ann@example.org Tue Jan  1 09:30:00 2030\n"
    return b"".join(envelope + bytes(m).replace(b"\nFrom ", b"\n>From ") + b"\n" for m in messages)
