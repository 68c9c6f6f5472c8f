"""From a checkpoint of the public DIRL, MEDIC, SCORER or SMART code to a run's folder."""
