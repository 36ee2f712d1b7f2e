"""An analysis as text: `explain` and `show`."""
