"""From candidate pairs to scored lists."""
