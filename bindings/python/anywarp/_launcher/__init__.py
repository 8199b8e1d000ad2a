"""What `anywarp.launch` changes in a process. `process.prepare` applies all of it."""
