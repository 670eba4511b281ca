"""Finding the files of a data set, and taking from them what a network needs."""
