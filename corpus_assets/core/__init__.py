"""What every kind shares: the stage interface, the cache, publishing and workers."""
