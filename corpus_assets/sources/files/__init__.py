"""Finding a source's files, on disk or in object storage, and knowing their versions."""
