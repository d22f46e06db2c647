"""A request to a model's API: the ways in which it asks the provider to reach out on its behalf.

Anthropic's, OpenAI's and Gemini's formats are all looked for at any depth, so a wrapper such as Code Assist's
`request` hides nothing. Only what the caller defines, such as a schema or a call's arguments, is passed over.
Tools that the caller runs itself are listed. Any other counts, so a new server-side tool starts out refused.

Keys are compared as `_fold` leaves them: Gemini takes `fileUri` and `file_uri`, and some servers ignore case.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from exitgate.http.json_body import Json, member
from exitgate.http.query import query_pairs
from exitgate.policy.operations import Operation
from exitgate.protocols.message import ProtocolRequest, UnreadableRequest
from exitgate.protocols.model_terms import terms_of

# Anthropic and OpenAI name a tool by its `type`.
_CALLERS_TYPES = {
    *("function", "custom", "namespace", "bash", "local_shell", "text_editor", "apply_patch", "memory"),
    *("computer", "computer_use", "computer_toolset", "browser_toolset", "wait"),
    *("tool_reference", "tool_search", "tool_search_tool_regex", "tool_search_tool_bm25"),
}
_TYPE_NAMES = {"mcp_toolset": "mcp"}
_VERSION = re.compile(r"(_preview)?(_[0-9]{4}_?[0-9]{2}_?[0-9]{2})?\Z")

# Gemini names a tool by its key, as Bedrock does.
_CALLERS_KEYS = {"functiondeclarations", "computeruse", "function", "toolspec", "cachepoint"}
_KEY_NAMES = {
    **dict.fromkeys(("googlesearch", "googlesearchretrieval", "enterprisewebsearch"), "web_search"),
    "urlcontext": "web_fetch",
    "codeexecution": "code_execution",
    "filesearch": "file_search",
    "googlemaps": "google_maps",
    "retrieval": "retrieval",
}

_SETTINGS = {
    "mcpservers": "mcp",
    "websearchoptions": "web_search",
    "container": "code_execution",
    "cachedcontent": "stored_prompt",
    **dict.fromkeys(("fileuri", "gcsuri", "outputuriprefix"), "url"),
}
_SEARCHING_MODEL = re.compile(r"(?<!re)search|deep.?research")

# What the caller defines: anywhere, in an object under a certain key, and in an object of a certain type.
_DATA = {
    *("schema", "jsonschema", "inputschema", "outputschema", "responseschema", "responsejsonschema"),
    *("parameters", "parametersjsonschema", "inputexamples", "metadata", "partmetadata", "labels"),
}
_DATA_UNDER_KEY = {
    **dict.fromkeys(("functioncall", "toolcall"), "args"),
    **dict.fromkeys(("functiondeclarations", "functionresponse", "toolresponse"), "response"),
    **dict.fromkeys(("exaaisearch", "parallelaisearch"), "customconfigs"),
    "streamablehttptransport": "headers",
    "tools": "annotations",
    "results": "attributes",
    "error": "content",
}
_DATA_IN_TYPE = {
    **dict.fromkeys(("tool_use", "server_tool_use", "mcp_tool_use"), "input"),
    "tool_search_call": "arguments",
    "exec": "env",
    "mcp": "headers",
    "mcp_toolset": "configs",
}


def read(message: ProtocolRequest) -> Iterator[Operation]:
    document = message.json if message.body else {}
    if not isinstance(document, dict):
        raise UnreadableRequest("it is not a JSON object")
    yield Operation("model", terms=terms_of(message.path, message.query, document, len(message.body)))
    fold = lru_cache(256)(_fold)  # A transcript has the same few keys many times over.
    pending: list[tuple[str | None, Json]] = [(None, top) for top in (*_in_query(message.query), document)]
    while pending:
        parent_key, item = pending.pop()
        for found in _objects(item):
            # A `type` at the top means nothing to an origin, so it must hide nothing.
            kind = found.get("type") if parent_key is not None else None
            data = (
                _DATA_UNDER_KEY.get(parent_key or ""),
                _DATA_IN_TYPE.get(kind) if type(kind) is str else None,
            )
            for spelled, value in found.items():
                key = fold(spelled)
                if value is None or key in _DATA or key in data:
                    continue
                if key == "tools":
                    yield from (Operation("model", name) for name in _tools(value, found) if name)
                elif name := _feature(key, spelled, value):
                    yield Operation("model", name)
                if isinstance(value, (dict, list)):
                    pending.append((key, value))


def _fold(key: str) -> str:
    """No key that means anything is 64 characters long, and changing the case of megabytes is slow."""
    return key.replace("_", "")[-64:].upper().casefold()


def _objects(value: Json) -> Iterator[dict[str, Json]]:
    """Google's parser takes one object for a list of them, and lists within lists."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict):
            yield item
        elif isinstance(item, list):
            pending += reversed(item)


def _in_query(query: str) -> Iterator[Json]:
    """Google's servers can fill a request's fields from its query, as `a.b=c`."""
    for path, text in dict.fromkeys((*query_pairs(query), *query_pairs(query, "&"))):
        if path.startswith("$") and path != "$alt":
            raise UnreadableRequest("a key in its query starts with $, and may change how the body is read")
        nested: Json = text
        for key in reversed(path.split(".")):
            nested = {key: nested}
        yield nested


def _feature(key: str, spelled: str, value: Json) -> str | None:
    if key in _SETTINGS and value != []:
        return _SETTINGS[key]
    if key == "definition":  # A tool that is added in mid-conversation.
        return _tool_by_type(value)
    if key == "model" and isinstance(value, str):
        # In ft:BASE:OWNER:SUFFIX:ID, all but the base is the owner's choice.
        base = value.split(":", 2)[1] if value.startswith("ft:") else value
        return "web_search" if _SEARCHING_MODEL.search(base.lower()) else None
    if key == "prompt" and isinstance(value, dict):  # A stored prompt brings tools of its own.
        return "stored_prompt"
    if key == "source" or (key.endswith("url") and spelled.lower() != "url"):
        url = member(value, "url") if isinstance(value, dict) else value if key != "source" else None
        if url is not None and not (isinstance(url, str) and url.startswith("data:")):
            return "url"
    return None


def _tools(tools: Json, holder: dict[str, Json]) -> Iterator[str | None]:
    is_gemini = "contents" in holder
    is_update = holder.get("type") == "configuration_update"  # Its `tools` has lists of changes.
    for tool in _objects(tools):
        yield _tool_by_type(tool)
        every_key_is_a_tool = is_gemini or not (is_update or tool.get("type") or tool.get("name"))
        for spelled, value in tool.items():
            key = _fold(spelled)
            if value is None or key in _CALLERS_KEYS or key in _SETTINGS:
                continue
            if key in _KEY_NAMES:
                yield _KEY_NAMES[key]
            elif every_key_is_a_tool:
                yield re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", spelled[:64]).lower() or "unknown"


def _tool_by_type(tool: Json) -> str | None:
    kind = member(tool, "type")
    if kind is None:
        return None
    if not isinstance(kind, str):
        raise UnreadableRequest("a tool's type is not text")
    name = _VERSION.sub("", kind[:64], count=1) or "unknown"
    if name == "shell":
        environment = member(tool, "environment")
        return None if environment is None or member(environment, "type") == "local" else "code_execution"
    if name == "video_read" and member(tool, "execution") == "client":
        return None
    return None if name in _CALLERS_TYPES else _TYPE_NAMES.get(name, name)
