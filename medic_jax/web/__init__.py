"""The web page and the HTTP API of `medic serve`. They need the `serve` extra."""
