"""The one trainer. It is tensor code that is the same on every device."""
