"""Embedding mitmproxy, and the only code that touches its internals.

mitmproxy's HTTP/1 and HTTP/2 layers read and write every message. Its connection handler, its addon
manager and its stock addons are not loaded: they forward when a hook fails, and buffer when a peer is
slow. Here each socket (`link`) drives one layer (`http1`, `http2`), and an `exchange` calls the addon's
`hooks`. Nothing is dialled unless a hook returns a `Forward`.
"""
