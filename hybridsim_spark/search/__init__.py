"""Who meets whom: all pairs of blocks for the exact method, and buckets of like vertices for the approximate."""
