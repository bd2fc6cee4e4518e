"""A temporary engine for the tests of an app. pytest finds its `tekhen` fixture by itself."""
