"""What a request to a model says of its cost: which model, how much input, and the most output.

The sandbox wrote it. So whatever an origin could read in another way counts as not said, which costs most.
"""

import re
from urllib.parse import unquote

from exitgate.http.json_body import Json
from exitgate.policy.operations import ApiFormat, ModelTerms

BYTES_A_TOKEN = 3
"""For estimates. English has about four, and code and JSON have fewer."""
MODEL_NAME = re.compile(r"[!-~]{1,200}")
_MOST_CHOICES = 128
_MOST_PROMPTS = 2048

_PLAIN_PATH = re.compile(r"(/[A-Za-z0-9_@-][A-Za-z0-9_@.:-]*)+")
"""No escape, dot segment or parameter, so that every origin reads it alike."""
_UNBILLED = re.compile(
    r"(/(?!messages/|responses/|completions/)[a-z0-9_.-]+)*"
    r"(/v1/(messages/count_tokens|responses/input_tokens|moderations)"
    r"|/(v1internal|models/[a-z0-9.-]+):countTokens)"
)
_MODEL_IN_PATH = re.compile(r"/(?:models|tunedModels|endpoints)/([^/:]+):|/(?:deployments|model)/([^/]+)/")
"""Google's form, and Azure's and Bedrock's. Such an origin ignores a model in the body."""
_FORMATS: dict[ApiFormat, re.Pattern[str]] = {
    "anthropic": re.compile(r"(/messages(/count_tokens)?|:(streamR|r)awPredict)$"),
    "responses": re.compile(r"/responses(/compact|/input_tokens)?$"),
    "chat": re.compile(r"/(completions|embeddings|moderations)$"),
    "gemini": re.compile(r":[A-Za-z]+$"),
}
_EMBEDDING = re.compile(r"(/embeddings|:embedContent|:batchEmbedContents)$")
_LIMITS: dict[ApiFormat | None, tuple[str, ...]] = {
    "anthropic": ("max_tokens",),
    "responses": ("max_output_tokens",),
    "chat": ("max_tokens", "max_completion_tokens"),
    "gemini": ("maxOutputTokens",),
}
_STORED_INPUT: dict[ApiFormat | None, tuple[str, ...]] = {
    "responses": ("previous_response_id", "conversation", "prompt"),
    "gemini": ("cachedContent",),
}
"""With one of these, a short request can fill the model's context window."""
_ANY_INPUT = 10**9
_UNCLEAR: Json = []


def terms_of(path: str, query: str, body: dict[str, Json], size: int) -> ModelTerms:
    """`body` is empty if it could not be read."""
    is_plain = bool(_PLAIN_PATH.fullmatch(path))
    api = next((name for name, pattern in _FORMATS.items() if pattern.search(path)), None)
    settings = _gemini_settings(path, query, body) if api == "gemini" else body
    limits = [_setting(settings, key) for key in _LIMITS.get(api, ())]
    stated = [_count(limit) for limit in limits if limit is not None]
    max_output = max(stated) if stated and all(stated) else None
    choices = _choices(settings, "candidateCount" if api == "gemini" else "n")
    if api == "chat" and not path.endswith("/chat/completions"):  # The older Completions.
        choices = max(choices, _choices(body, "best_of")) * _prompts(_setting(body, "prompt"))
    has_stored_input = any(_setting(body, key) is not None for key in _STORED_INPUT.get(api, ()))
    return ModelTerms(
        format=api,
        model=_model(path, body) if is_plain else None,
        billed=not (is_plain and _UNBILLED.fullmatch(path)),
        input_tokens=_ANY_INPUT if has_stored_input else tokens_in(size),
        max_output=0 if is_plain and _EMBEDDING.search(path) else max_output,
        choices=choices,
        background=_setting(body, "background") not in (None, False),
        speed=name_in(_setting(body, "speed")),
        service_tier=name_in(_setting(body, "service_tier")),
    )


def tokens_in(size: int) -> int:
    return -(-size // BYTES_A_TOKEN)


def name_in(value: Json) -> str | None:
    return value if isinstance(value, str) and MODEL_NAME.fullmatch(value) else None


def _choices(settings: dict[str, Json], key: str) -> int:
    value = _setting(settings, key)
    return 1 if value is None else min(_count(value) or _MOST_CHOICES, _MOST_CHOICES)


def _prompts(prompt: Json) -> int:
    """Each in a list is completed by itself, but a list of numbers is the tokens of one."""
    if prompt is _UNCLEAR:
        return _MOST_PROMPTS
    return max(1, sum(type(each) is not int for each in prompt)) if isinstance(prompt, list) else 1


def _model(path: str, body: dict[str, Json]) -> str | None:
    named = [google or other for google, other in _MODEL_IN_PATH.findall(path)]
    if not named:
        return name_in(_setting(body, "model"))
    return name_in(named[0]) if len(named) == 1 else None


def _gemini_settings(path: str, query: str, body: dict[str, Json]) -> dict[str, Json]:
    if "generation" in unquote(query).lower():  # Google's servers can fill fields from the query.
        return {"candidateCount": _UNCLEAR}
    request = _setting(body, "request") if "/v1internal:" in path else body  # Code Assist wraps it.
    settings = _setting(request, "generationConfig") if isinstance(request, dict) else request
    if settings is None:
        return {}
    return settings if isinstance(settings, dict) else {"candidateCount": _UNCLEAR}


def _setting(holder: dict[str, Json], key: str) -> Json:
    """Gemini takes `a_b` for `aB` too. Any other spelling is one that only some origins take."""
    snake = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key)
    folded = key.replace("_", "").lower()
    found = [name for name in holder if len(name) < 64 and name.replace("_", "").upper().casefold() == folded]
    if not found:
        return None
    return holder[found[0]] if found in ([key], [snake]) else _UNCLEAR


def _count(value: Json) -> int:
    """0 unless it is a positive integer."""
    return value if type(value) is int and value > 0 else 0
