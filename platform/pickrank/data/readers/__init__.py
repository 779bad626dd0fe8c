"""From the files that users have to records of pickrank's own format."""
