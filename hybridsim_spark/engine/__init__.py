"""The exact method: blocks, the routes that find the selected pairs, and their scores."""
