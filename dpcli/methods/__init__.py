"""The table of methods, the choice among them, and the driver that runs any of them."""
