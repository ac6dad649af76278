"""Finding, reading and typing inputs."""
