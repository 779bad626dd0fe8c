"""The Ray Serve application, for `serve run serve.app:build_app model=NAME`."""

from pickrank.serving.deployment import build_app

__all__ = ["build_app"]
