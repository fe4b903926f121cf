"""The records, the run file and the export formats."""
