"""The Ray Serve application, for `serve run serve/config.yaml --app-dir serve`."""

from pickrank.serving.deployment import build_app

__all__ = ["build_app"]
