"""Checksums inside stored JSON files: the last key, `sha256`, is the hash of all preceding bytes."""

import hashlib

_CHECKSUM_PREFIX = b',"sha256":"'


def append_checksum(content: bytes) -> bytes:
    """Return the JSON object `content` with a `sha256` key added."""
    body = content.removesuffix(b"}")
    return body + _CHECKSUM_PREFIX + hashlib.sha256(body).hexdigest().encode() + b'"}'


def has_checksum(content: bytes) -> bool:
    return _CHECKSUM_PREFIX in content


def has_valid_checksum(content: bytes) -> bool:
    return append_checksum(content.rpartition(_CHECKSUM_PREFIX)[0] + b"}") == content
