"""The methods, and the driver that runs any of them."""
