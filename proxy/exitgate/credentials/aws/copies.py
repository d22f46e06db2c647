"""Judging an S3 copy, which reads an object that its URL does not name. Pure.

Without this, the right to write one key would be the right to read all that the AWS keys can.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from urllib.parse import quote, unquote_to_bytes

from exitgate.http.fields import Fields, cgi_values
from exitgate.http.query import pairs, unescape
from exitgate.policy.decide import PolicyRequest, decide
from exitgate.policy.hosts import BadHost, normalise_host
from exitgate.policy.model import Policy
from exitgate.reasons import Reason, Refusal

_NAME = b"x-amz-copy-source"
_VERSION = re.compile(rb"\?versionId=[\w.%+=-]*\Z")
_OBJECT = re.compile(rb"/?([A-Za-z0-9][\w.-]*)(/.+)", re.DOTALL)
_BUCKET_IN_HOST = re.compile(r".+(\.s3[.-].+)")


def check(policy: Policy, request: PolicyRequest, fields: Fields, key_id: str) -> None:
    """The policy must allow a GET of the source outright, and with the same keys."""
    for source in _sources(request, fields):
        source = _VERSION.sub(b"", source)
        if b"?" in source:
            raise _not_an_object()
        # Servers differ on whether a + is a space.
        for reading in {unquote_to_bytes(source), unescape(source)}:
            decision = decide(policy, _get(request, reading))
            if decision.verdict != "allow" or key_id not in decision.secrets:
                raise _refused("the policy does not allow a GET of it with these keys")


def _sources(request: PolicyRequest, fields: Fields) -> Iterator[bytes]:
    yield from (value.strip() for value in cgi_values(fields, _NAME))
    for key, start, end in pairs(query := request.query.encode("latin-1")):
        if unescape(key).lower() == _NAME:
            yield unescape(query[start:end])


def _get(copy: PolicyRequest, source: bytes) -> PolicyRequest:
    """Addressed as the copy is: with the bucket in the host, or in the path."""
    if not (named := _OBJECT.fullmatch(source)):
        raise _not_an_object()
    bucket, path, target = named[1].decode(), quote(named[2]), copy.target
    if endpoint := _BUCKET_IN_HOST.fullmatch(target.host):
        try:
            target = replace(target, host=normalise_host(bucket + endpoint[1]))
        except BadHost:
            raise _not_an_object() from None
    else:
        path = f"/{bucket}{path}"
    return PolicyRequest(target, "GET", path, client=copy.client, time=copy.time, params=copy.params)


def _not_an_object() -> Refusal:
    return _refused("that is not written as BUCKET/KEY")


def _refused(cause: str) -> Refusal:
    why = f"This S3 copy would read the object in X-Amz-Copy-Source, and {cause}."
    return Refusal(Reason.SECRET_NOT_ALLOWED, why)
