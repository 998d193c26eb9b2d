"""Takes a program through the front end, the passes and a back end or an exporter."""
