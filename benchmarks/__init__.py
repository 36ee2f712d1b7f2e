"""Times clusterjit beside its peers. Run it as `./dev bench`."""
