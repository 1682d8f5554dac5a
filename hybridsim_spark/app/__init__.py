"""What the command and the Python call share: choosing the engine, reading, reporting and publishing."""
