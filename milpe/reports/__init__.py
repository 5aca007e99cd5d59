"""Reports: JSON for programs, one self-contained HTML page for people, and a table for the terminal."""
