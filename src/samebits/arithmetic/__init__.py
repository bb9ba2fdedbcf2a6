"""`portable/` is what every stage shares. The modules beside it are released import paths."""
