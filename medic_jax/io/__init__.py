"""Reading and writing files: images, captions, CSV, and tables for the terminal."""
