"""Tells UTF-8 from the wider encodings that Windows tools save."""

import codecs
import json


def encoding_of(start: bytes) -> str:
    """By the byte order mark or, without one, by where the zero bytes of the first characters are."""
    return json.detect_encoding(start[:4])


def error_handler(encoding: str) -> str:
    """For decoding, and then encoding as UTF-8. What was not valid stays invalid, to be refused rather than altered."""
    return "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"


def payload_as_utf8(payload: bytes) -> bytes:
    if payload.startswith(b'{"'):
        return payload
    encoding = encoding_of(payload)
    if encoding.startswith("utf-8"):
        return payload.removeprefix(codecs.BOM_UTF8)
    try:
        return payload.decode(encoding, errors := error_handler(encoding)).encode("utf-8", errors)
    except UnicodeDecodeError:
        return payload


def spreadsheet_text(line: bytes) -> str:
    """Excel's plain "CSV" is in the Windows code page, which is almost never also valid UTF-8."""
    try:
        return line.decode().removeprefix("\ufeff")
    except UnicodeDecodeError:
        return line.decode("cp1252", "surrogateescape")
