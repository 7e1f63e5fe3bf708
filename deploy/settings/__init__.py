"""From files and the command line to the settings of a run, and back to text."""
