"""The process and its machines: devices, hosts, signals, memory and progress."""
