"""Prints, as JSON, what Python's email package reads in each file named."""
import email
import email.policy
import html.parser
import json
import sys


class Words(html.parser.HTMLParser):
    def __init__(self):
        super().__init__()
        self.pieces = []

    def handle_data(self, data):
        self.pieces.append(data)


def leaves(part):
    """Like walk, but an attached message stays one part."""
    if part.get_content_maintype() == "multipart" and part.is_multipart():
        for child in part.iter_parts():
            yield from leaves(child)
    else:
        yield part


def read(path):
    with open(path, "rb") as f:
        message = email.message_from_bytes(f.read(), policy=email.policy.default)
    result = {"Subject": str(message["subject"] or ""), "Texts": [], "Names": []}
    for part in leaves(message):
        kind = part.get_content_type()
        if part.get_filename():
            result["Names"].append(part.get_filename())
        elif kind in ("text/plain", "text/html"):
            data = part.get_payload(decode=True)
            try:
                text = data.decode(part.get_content_charset("utf-8"), "replace")
            except LookupError:
                text = data.decode("utf-8", "replace")
            words = Words()
            if kind == "text/html":
                words.feed(text)
                words.close()
            result["Texts"] += words.pieces if kind == "text/html" else [text]
    return result


json.dump([read(path) for path in sys.argv[1:]], sys.stdout)
