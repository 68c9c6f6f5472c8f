"""What `Captioner` is made of: its results, their regions, and pictures of them."""
