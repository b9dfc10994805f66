"""`fix --calibration`: making a model accurate at the target's bits, as judged by the simulator."""
