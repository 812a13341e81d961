# What the logger's sinks add to the build and the checks.
