"""The commands and their options. Each imports the engine or the debugger only when it is called."""
