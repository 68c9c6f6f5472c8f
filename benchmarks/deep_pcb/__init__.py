"""Tests MEDIC on real pairs: the circuit boards of DeepPCB."""
