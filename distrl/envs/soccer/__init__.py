"""Tasks for a walking robot on a soccer field. Units are mm, s and rad; angles run counter-clockwise."""
