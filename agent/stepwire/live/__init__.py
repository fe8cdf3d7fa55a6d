"""Looking in on a run. Only the standard library is imported, so that `stepwire control` answers at once."""
