"""The words in which a request is refused for its credentials.

They name a secret and a place, never a value. A name that the client chose is quoted only if it is plain.
"""

import json
import re

from exitgate.policy.secrets import SecretLocation, SecretSpec
from exitgate.reasons import Reason, Refusal

_PLAIN_NAME = re.compile(r"[A-Za-z0-9_.-]{1,40}")
_PLAIN_PLACE = re.compile(r"[a-z]+(:[A-Za-z0-9_.-]+)?")
_NOUNS = {"header": "header", "query": "query parameter", "body": "body field", "message": "message field"}
_SERVICE = "# in the service that allows this request\n"
_LIFT = _SERVICE + "other_credentials: all  # or a list of rules, which is safer"


def describe(place: SecretLocation) -> str:
    if place.kind == "path":
        return "the path"
    if _PLAIN_NAME.fullmatch(place.name):
        return f"the {_NOUNS[place.kind]} {place.name}"
    return f"a {_NOUNS[place.kind]}"


def never_there(secret: str, where: str) -> Refusal:
    why = f"The placeholder of {secret} is in {where}, where no secret is ever put. Take it out."
    return Refusal(Reason.SECRET_NOT_ALLOWED, why)


def not_captured(secret: str, place: SecretLocation) -> Refusal:
    why = (
        f"The placeholder of {secret} is in {describe(place)}, but a refresh token goes only on a request "
        "that its service both allows and names in `capture`."
    )
    return Refusal(Reason.SECRET_NOT_ALLOWED, why)


def not_for_this_request(secret: str, place: SecretLocation) -> Refusal:
    why = (
        f"The placeholder of {secret} is in {describe(place)}, but no service that allows this request "
        "lists that secret. Send the request without it."
    )
    fix = f'{_SERVICE}# (if that is for "*", in a new one that names this host)\nsecrets: [{secret}]'
    return Refusal(Reason.SECRET_NOT_ALLOWED, why, fix=fix)


def anothers(secret: str, place: SecretLocation) -> Refusal:
    why = (
        f"The placeholder of {secret} in {describe(place)} is another client's or job's. Use this one's own."
    )
    return Refusal(Reason.SECRET_NOT_ALLOWED, why)


def misplaced(spec: SecretSpec, place: SecretLocation) -> Refusal:
    # Here, so that a gate with no policy file does not import PyYAML.
    from exitgate.policy.loader.secrets import can_carry_secret

    if spec.signing:
        why = f"The placeholder of {spec.name} is in {describe(place)}, but an AWS key is only for signing."
        return Refusal(Reason.SECRET_NOT_ALLOWED, why)
    places = sorted(map(str, spec.places))
    why = (
        f"The placeholder of {spec.name} is in {describe(place)}, which is not one of its places. "
        f"Send it in: {', '.join(places)}."
    )
    fix = ""
    if (place.kind == "path" or _PLAIN_NAME.fullmatch(place.name)) and can_carry_secret(place):
        texts = [text if _PLAIN_PLACE.fullmatch(text) else json.dumps(text) for text in (*places, str(place))]
        fix = f"secrets:\n  {spec.name}:\n    in: [{', '.join(texts)}]"
    return Refusal(Reason.SECRET_NOT_ALLOWED, why, fix=fix)


def altered(secret: str, place: SecretLocation) -> Refusal:
    why = (
        f"The placeholder of {secret} in {describe(place)} has been re-encoded, has changed case or follows "
        f"an unfinished escape. Send it exactly as it is in the variable {secret}."
    )
    return Refusal(Reason.SECRET_NOT_ALLOWED, why)


def unavailable(secret: str, cause: str) -> Refusal:
    return Refusal(Reason.SECRET_UNAVAILABLE, f"The secret {secret} cannot be used at present: {cause}.")


def mints_keys() -> Refusal:
    why = "Of AWS STS, the gate signs only GetCallerIdentity: other actions would give the sandbox real keys."
    return Refusal(Reason.SECRET_NOT_ALLOWED, why, fix=_LIFT)


def foreign(place: SecretLocation) -> Refusal:
    return _foreign(f"There is a credential other than a placeholder in {describe(place)}.")


def foreign_user(place: SecretLocation) -> Refusal:
    return _foreign(
        f"Beside the placeholder, the Basic credentials in {describe(place)} hold what could be another key.",
        "Send a plain user name, with the placeholder as the password.",
    )


def foreign_path(secret: str) -> Refusal:
    return _foreign(
        "This host takes its credential in the path, and the path holds no placeholder.",
        f"Put the value of the variable {secret} there.",
    )


def unreadable_body(cause: str) -> Refusal:
    return _foreign(
        f"This host takes a credential in the body, which cannot be checked because {cause}.",
        "Send uncompressed JSON or a form, in UTF-8, with its Content-Type.",
    )


def unreadable_message(cause: str) -> Refusal:
    return _foreign(f"A message cannot be checked for credentials, because {cause}.", "Send JSON in UTF-8.")


def _foreign(found: str, advice: str = "Send the placeholder alone, or no credential.") -> Refusal:
    why = f"{found} Only the policy's own secrets may be used on this host. {advice}"
    return Refusal(Reason.FOREIGN_CREDENTIAL, why, fix=_LIFT)
