"""The mitmproxy addon. `addon.Gate` holds the whole way of a request."""
