"""The output folder and the lock: publishing, versions and cleaning."""
