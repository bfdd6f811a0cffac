"""The inference runtimes. Each back end is a module with `build_runner(spec) -> NetworkRunner`."""
