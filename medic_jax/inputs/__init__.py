"""The input pipeline, which turns a prepared dataset into batches on the device."""
