"""Converts a checkpoint of the public DIRL, MEDIC, SCORER or SMART code into a run folder."""
