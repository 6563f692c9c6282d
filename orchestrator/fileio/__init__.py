"""Reading and writing files: atomic writes, locks, storage, and the formats that several packages share."""
