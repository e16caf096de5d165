"""Whatever takes a path: saving, loading, opening, describing, packing and converting."""
