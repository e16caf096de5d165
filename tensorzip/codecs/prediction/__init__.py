"""Steps that predict each word from its neighbours."""
