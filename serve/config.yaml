# For a Ray cluster of your own. `pickrank serve MODEL` does the same on a private one.
#   serve run serve/config.yaml --app-dir serve
http_options:
  host: 127.0.0.1  # Without this line Ray listens on every interface, and the API has no key.
  port: 8000
applications:
  - name: pickrank
    import_path: app:build_app
    args:
      model: digits  # NAME, NAME@alias, NAME/VERSION or a bundle folder
      min_replicas: 1
      max_replicas: 4
