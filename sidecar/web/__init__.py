"""HTTP: listeners, routes and who may call them."""
