"""One package for each kind of device. No back end knows another."""
