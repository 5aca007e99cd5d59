"""milpe inside Orthanc. `plugin` runs in Orthanc's own process, and only supervises `worker` and relays its calls."""
