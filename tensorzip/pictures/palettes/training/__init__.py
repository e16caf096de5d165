"""Finding a palette: by k-means or by NeuQuant, from a histogram of the colours."""
