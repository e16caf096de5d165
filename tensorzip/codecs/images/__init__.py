"""Steps for pictures: colour, the coder of photographs at quality 2, and that of screenshots."""
