"""The model and its mathematics. Nothing here knows of files of picks, Ray or MLflow."""
