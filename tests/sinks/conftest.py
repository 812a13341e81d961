from sinks.rig import rig_fixture, server_fixture  # noqa: F401
