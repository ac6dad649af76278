from base64 import encodebytes
from random import Random

import pytest
from msgspec.structs import replace

from batchner.corpus import mail
from batchner.corpus.discover import find_inputs
from batchner.corpus.read import survey, whole_records
from batchner.corpus.records import ReadOptions
from batchner.errors import UsageError
from tests.corpus.made_documents import SCAN, docx, lines, mailbox, message, paragraph, pdf
from tests.corpus.reading import read, write


def test_a_message_has_its_headers_and_each_attachment_that_can_be_read_is_a_row(tmp_path):
    attached = {
        "Köln.pdf": pdf(lines("Nice")),
        "photo.jpg": b"\xff\xd8",
        "scan.pdf": pdf(SCAN),
        "b.docx": docx(document=paragraph("Metz")),
        "c.csv": b"city\nBonn",
    }
    headers = {
        "From": '"Byron, Ada" <ada@example.org>',
        "To": "Jörg Weiß <j@example.org>, b@example.org",
        "Cc": "c@example.org",
        "Date": "Tue, 01 Jan 2030 09:30:00 +0100",
        "Subject": "Malmö" + " and so on" * 12,
    }
    made = message("Lyon", attached, **headers)
    made.add_attachment(message("Oslo", {"d.txt": b"Bern"}, Subject="Older"))
    result = read(write(tmp_path / "a.eml", bytes(made).replace(b"\n", b"\r\n")))
    rows = result.table.to_pylist()
    assert rows[0] == {
        "path": "a.eml",
        "text": "Lyon",
        "sender": "Byron, Ada <ada@example.org>",
        "recipients": ["Jörg Weiß <j@example.org>", "b@example.org", "c@example.org"],
        "date": "2030-01-01T09:30:00+01:00",
        "subject": headers["Subject"],
        "page_starts": None,
        "not_read": ["photo.jpg"],
    }
    assert [(row["path"], row["text"], row["subject"][:5]) for row in rows[1:]] == [
        ("a.eml/Köln.pdf", "Nice", "Malmö"),
        ("a.eml/b.docx", "Metz", "Malmö"),
        ("a.eml/c.csv", "city\nBonn", "Malmö"),
        ("a.eml/attachment-6", "Oslo", "Older"),
        ("a.eml/attachment-6/d.txt", "Bern", "Older"),
    ]
    assert [(each.raw, "OCR" in each.reason) for each in result.rejects] == [
        (b"a.eml/scan.pdf", True)
    ]


@pytest.mark.parametrize(
    ("plain", "html", "text"),
    [
        ("Lyon, Bonn", "<p>Nice &amp; Metz</p>", "Lyon, Bonn"),
        (" ", "<p>Nice &amp; Metz</p>", "Nice & Metz"),
        ("See HTML", "<p>Nice, Metz and Lyon", "Nice, Metz and Lyon"),
        ("Lyon", "<p>Nice, Metz and <!--", "Lyon"),
    ],
)
def test_of_alternatives_the_plainest_is_read_unless_it_is_a_stub(tmp_path, plain, html, text):
    made = message(plain)
    made.add_alternative(html, subtype="html")
    assert read(write(tmp_path / "a.eml", bytes(made))).texts == [text]


@pytest.mark.parametrize(
    ("declared", "saved_as"),
    [(name, "utf-8") for name in ("", "us-ascii", "no-such", "latin1")] + [("latin1", "cp1252")],
)
def test_mail_is_decoded_as_programs_really_send_it(tmp_path, declared, saved_as):
    head = "From: Jörg\nTo: Ann; Bo\nSubject: Malmö\nDate: soon\n"
    kind = f"Content-Type: text/plain; charset={declared}\n" if declared else ""
    path = write(tmp_path / "a.eml", f"{head}{kind}\nKöln’s\n".encode(saved_as))
    [row] = read(path).table.to_pylist()
    assert list(row.values())[1:6] == ["Köln’s", "Jörg", ["Ann; Bo"], None, "Malmö"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"Dear Tilda,\n\nno headers.", "headers"),
        (b"", "headers"),
        (b"Content-Type: application/pkcs7-mime\n\nTilda", "encrypted"),
        (b"From: a\n\n-----BEGIN PGP MESSAGE-----\nTilda", "encrypted"),
        (b"Content-Type: multipart/mixed; boundary=x\n\nTilda", "broken"),
        (b"Content-Type: message/rfc822\n\n" * 3000, "broken"),
        (b"From: a\nContent-Transfer-Encoding: base64\n\nVGlsZGEgV", "cut short"),
        (b"From: a\n\nTilda \xf6", "--encoding"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_message_that_cannot_be_read_is_a_reject(tmp_path, content, reason):
    result = read(write(tmp_path / "a.eml", content))
    assert (result.texts, [reason in each.reason for each in result.rejects]) == ([], [True])


@pytest.mark.parametrize(
    ("header", "written", "value"),
    [
        ("date", "Monday, March 4, 2030 3:15 PM", "2030-03-04T15:15:00"),
        ("date", "4 Mar 2030 12:15 AM", "2030-03-04T00:15:00"),
        ("date", "2030-03-04 15:15:00+01:00", "2030-03-04T15:15:00+01:00"),
        ("subject", "=?iso-8859-1?Q?O=92Hara?= =?GB2312?B?1uzpRrv5?=", "O’Hara朱镕基"),
    ],
)
def test_headers_are_read_as_programs_really_write_them(tmp_path, header, written, value):
    path = write(tmp_path / "a.eml", f"{header}: {written}\n\nLyon")
    assert read(path).table[header].to_pylist() == [value]


def test_a_message_in_base64_is_read_and_a_missing_end_is_noted(tmp_path):
    head = b"Content-Type: multipart/mixed; boundary=x\n\n--x\n\nLyon\n--x\n"
    kind = b"Content-Type: message/rfc822\nContent-Transfer-Encoding: base64\n\n"
    path = write(tmp_path / "a.eml", head + kind + encodebytes(bytes(message("Nice"))))
    result = read(path, step=1)
    assert (result.texts, result.partly_read) == (["Lyon", "Nice"], 1)
    assert result.table["not_read"].to_pylist() == [["the end, which is missing"], []]


def random_messages(random):
    """With the path and text of each row."""
    messages, rows = [], []
    for number in range(1, random.randrange(2, 12)):
        text = "\n".join(random.choices(["From Malmö", "Note: 9:30", "", "a" * 70], k=6)) + "."
        attached = {f"{n}.txt": b"Nice" * random.randrange(99) for n in range(random.randrange(3))}
        messages.append(message(text, attached))
        rows.append((f"#{number}", text.strip()))
        rows += [(f"#{number}/{name}", data.decode()) for name, data in attached.items()]
    return messages, rows


@pytest.mark.parametrize("name", ["a.mbox", "a.mbox.gz", "mbox", "Sent"])
def test_any_mailbox_comes_back_wherever_its_blocks_end(tmp_path, monkeypatch, name):
    for seed in range(20):
        random = Random(seed)
        monkeypatch.setattr(mail, "BLOCK_BYTES", random.randrange(20, 3000))
        messages, rows = random_messages(random)
        path = write(
            tmp_path / name,
            mailbox(messages).replace(b"\n", random.choice([b"\n", b"\r\n", b"\r"])),
        )
        table = read(path, step=random.randrange(1, 9), encoding="cp1252").table
        found = zip(table["path"].to_pylist(), table["text"].to_pylist(), strict=True)
        assert list(found) == [(name + place, text) for place, text in rows], seed


def test_a_from_that_was_not_escaped_begins_no_message(tmp_path):
    content = mailbox([message("a\n\nFrom here on\nNote: b")]).replace(b">From", b"From")
    assert read(write(tmp_path / "a.mbox", content)).texts == ["a\n\nFrom here on\nNote: b"]


def test_only_whole_messages_of_a_growing_mailbox_count(tmp_path):
    first, second = mailbox([message("Lyon", {"a.txt": b"Nice"})]), mailbox([message("Metz")])
    [file] = find_inputs([str(write(tmp_path / "a.mbox", first + second))]).files
    options = ReadOptions()
    sizes = [len(first) - 9, len(first), file.size - 3, file.size]
    assert [whole_records(file, survey(file, options), options, n) for n in sizes] == [0, 2, 2, 3]
    assert survey(replace(file, size=file.size - 3), options).rows == 2


def test_a_message_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(mail, "BLOCK_BYTES", 100)
    monkeypatch.setattr(mail, "MAX_FILE_BYTES", 1000)
    with pytest.raises(UsageError, match="over the limit"):
        read(write(tmp_path / "a.mbox", mailbox([message("Lyon\n" * 300)])))
