"""Function names, types, their JSON form and .wit files. Pure."""
