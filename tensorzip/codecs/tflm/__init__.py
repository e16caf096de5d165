"""The codecs of TensorFlow Lite Micro's DECODE operator, and the lossy steps that prepare weights for them."""
