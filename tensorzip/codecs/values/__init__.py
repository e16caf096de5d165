"""Steps that use which values occur, wherever they stand."""
