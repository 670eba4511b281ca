"""The geometry of outdoor surveys. It works on arrays in metres, and knows nothing of files."""
