"""Parts of a model: cutting one out, disguising it, and searching for the smallest on which a command fails."""
