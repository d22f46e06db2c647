"""Records as the gate writes them."""

SHARED = {"v": 1, "time": "2025-03-04T05:06:07.123456Z", "chain": "c"}


def request(id="1", **fields):
    usual = {"client": "default", "method": "GET", "scheme": "https", "host": "api.test", "port": 443}
    usual |= {"path": "/", "query_keys": [], "verdict": "allow", "enforced": True, "reason": None}
    return {**SHARED, "event": "request", "id": id, **usual, "service": None, "secrets": [], **fields}


def denied(id="1", **fields):
    return request(id, **{"verdict": "deny", "reason": "host_not_allowed", **fields})


def response(id="1", **fields):
    usual = {"status": 200, "address": "127.0.0.1", "bytes_sent": 0, "bytes_received": 1234}
    usual |= {"duration_ms": 41.7, "masked": 0, "error": None}
    return {**SHARED, "event": "response", "id": id, **usual, **fields}
