"""An egress policy proxy with secret injection for AI agents."""

__version__ = "0.1.0"
