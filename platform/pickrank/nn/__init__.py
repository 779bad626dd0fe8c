"""The networks and their losses, in plain torch. Nothing here knows of files, Ray or MLflow."""
